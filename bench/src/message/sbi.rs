//! The requests of an SMF that name a session's subscriber (3GPP TS 29.512 and TS 29.518).

use super::gtp::Session;
use super::{encode_labels, http2, prefix_length};

#[derive(Clone, Debug)]
pub struct ServiceRequest {
    pub path: String,
    pub content_type: &'static str,
    pub body: Vec<u8>,
}

impl ServiceRequest {
    pub const HOST: &str = "nf.5gc.example";

    /// Npcf_SMPolicyControl_Create, which precedes the PFCP establishment.
    pub fn create_policy(session: &Session) -> Self {
        let context = serde_json::json!({
            "supi": format!("imsi-{}", session.imsi),
            "gpsi": format!("msisdn-{}", session.msisdn),
            "pei": format!("imeisv-{}", session.imei),
            "pduSessionId": 1,
            "pduSessionType": "IPV4V6",
            "dnn": session.apn,
            "ipv4Address": session.address.to_string(),
            "ipv6AddressPrefix": format!("{}/64", session.prefix),
        });
        let path = "/npcf-smpolicycontrol/v1/sm-policies".into();
        Self { path, content_type: "application/json", body: context.to_string().into() }
    }

    /// N1N2MessageTransfer with a PDU Session Establishment Accept, which follows the PFCP establishment. Without
    /// `has_address` the session is of the Ethernet type.
    pub fn transfer_accept(session: &Session, has_address: bool) -> Self {
        let pdu_address = [&[0x29, 5, 1][..], &session.address.octets()].concat();
        let accept = [
            &[0x2e, 1, 1, 0xc2, if has_address { 0x11 } else { 0x15 }][..],
            // The default QoS rule, and the session's bit rates.
            &[0, 9, 1, 0, 6, 0x31, 0x31, 1, 1, 0xff, 1],
            &[6, 6, 0, 100, 6, 0, 100],
            if has_address { &pdu_address } else { &[] },
            &[0x25],
            &prefix_length(1, &encode_labels(session.apn)),
        ];
        // One field: the uplink tunnel, with an address of 32 bits.
        let setup = [
            &[0, 0, 1, 0, 139, 0, 10, 0x01, 0xf0][..],
            &session.core.address.octets(),
            &session.core.teid.to_be_bytes(),
        ];
        let mut body = Vec::new();
        for (subtype, content) in [
            ("json", br#"{"pduSessionId":1}"#.to_vec()),
            ("vnd.3gpp.5gnas", accept.concat()),
            ("vnd.3gpp.ngap", setup.concat()),
        ] {
            body.extend(
                [format!("--part\r\nContent-Type: application/{subtype}\r\n\r\n").as_bytes(), &content, b"\r\n"]
                    .concat(),
            );
        }
        body.extend(b"--part--\r\n");
        let path = format!("/namf-comm/v1/ue-contexts/imsi-{}/n1-n2-messages", session.imsi);
        Self { path, content_type: "multipart/related; boundary=part", body }
    }

    pub fn encode_http1(&self) -> Vec<u8> {
        let (Self { path, content_type, body }, host, length) = (self, Self::HOST, self.body.len());
        let head = format!(
            "POST {path} HTTP/1.1\r\nHost: {host}\r\nContent-Type: {content_type}\r\nContent-Length: {length}\r\n\r\n"
        );
        [head.as_bytes(), body].concat()
    }

    pub fn encode_http2(&self, stream_id: u32) -> Vec<u8> {
        let fields = [
            (":method", "POST"),
            (":scheme", "http"),
            (":authority", Self::HOST),
            (":path", &self.path),
            ("content-type", self.content_type),
        ];
        http2::encode_message(stream_id, &fields, &self.body)
    }

    /// The payload of the datagram in which an HTTP parser passes it to the session table.
    pub fn encode_extracted(&self) -> Vec<u8> {
        [self.path.as_bytes(), b"\n", &self.body].concat()
    }
}
