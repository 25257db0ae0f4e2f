//! Diameter Credit-Control (RFC 8506) on Gx (3GPP TS 29.212) and Gy (TS 32.299).

use super::gtp::Session;

pub const PORT: u16 = 3868;
pub const SUCCESS: u32 = 2001;

const CREDIT_CONTROL: u32 = 272;
const THREE_GPP: u32 = 10415;

const FRAMED_IP_ADDRESS: u32 = 8;
const USER_LOCATION_INFO: u32 = 22;
const CALLED_STATION_ID: u32 = 30;
const AUTH_APPLICATION_ID: u32 = 258;
const SESSION_ID: u32 = 263;
const ORIGIN_HOST: u32 = 264;
const RESULT_CODE: u32 = 268;
const CC_REQUEST_TYPE: u32 = 416;
const SUBSCRIPTION_ID: u32 = 443;
const SUBSCRIPTION_ID_DATA: u32 = 444;
const SUBSCRIPTION_ID_TYPE: u32 = 450;
const SERVICE_INFORMATION: u32 = 873;
const PS_INFORMATION: u32 = 874;
const PDP_ADDRESS: u32 = 1227;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Application {
    Gx = 16_777_238,
    Gy = 4,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequestType {
    Initial = 1,
    Update = 2,
    Termination = 3,
}

/// One exchange about `subscriber`. Both applications use the same Session-Id.
#[derive(Clone, Debug)]
pub struct CreditControl<'a> {
    pub subscriber: &'a Session,
    pub application: Application,
    pub request_type: RequestType,
    pub result_code: u32,
    /// Encoded AVPs to add to the request.
    pub extra_avps: Vec<u8>,
}

impl<'a> CreditControl<'a> {
    pub fn new(subscriber: &'a Session, application: Application, request_type: RequestType) -> Self {
        Self { subscriber, application, request_type, result_code: SUCCESS, extra_avps: Vec::new() }
    }

    /// Returns the request and its answer.
    pub fn encode(&self, identifier: u32) -> [Vec<u8>; 2] {
        let Session { imsi, msisdn, apn, address, cell, core, .. } = self.subscriber;
        let host = format!("pgw-{}.epc.example", core.address.octets()[3]);
        let common = [
            encode_avp(SESSION_ID, format!("{host};1767225600;{}", core.teid)),
            encode_avp(AUTH_APPLICATION_ID, (self.application as u32).to_be_bytes()),
            encode_avp(CC_REQUEST_TYPE, (self.request_type as u32).to_be_bytes()),
        ]
        .concat();
        let [msisdn, imsi] = [(0_u32, msisdn), (1, imsi)].map(|(id_type, data)| {
            let fields =
                [encode_avp(SUBSCRIPTION_ID_TYPE, id_type.to_be_bytes()), encode_avp(SUBSCRIPTION_ID_DATA, data)];
            encode_avp(SUBSCRIPTION_ID, fields.concat())
        });
        let location = encode_3gpp_avp(USER_LOCATION_INFO, &[&[129, 0x00, 0xf1, 0x10], &cell.to_be_bytes()]);
        let called = encode_avp(CALLED_STATION_ID, apn);
        let bearer = match self.application {
            Application::Gx => [encode_avp(FRAMED_IP_ADDRESS, address.octets()), called, location].concat(),
            Application::Gy => {
                let pdp_address = encode_3gpp_avp(PDP_ADDRESS, &[&[0, 1], &address.octets()]);
                encode_3gpp_avp(
                    SERVICE_INFORMATION,
                    &[&encode_3gpp_avp(PS_INFORMATION, &[&pdp_address, &called, &location])],
                )
            }
        };
        let request =
            [common.clone(), encode_avp(ORIGIN_HOST, host), msisdn, imsi, bearer, self.extra_avps.clone()].concat();
        let result = encode_avp(RESULT_CODE, self.result_code.to_be_bytes());
        let answer = [common, encode_avp(ORIGIN_HOST, "pcrf.epc.example"), result].concat();
        [(0xc0, request), (0x40, answer)].map(|(flags, avps)| {
            let header = [
                1 << 24 | (20 + avps.len() as u32),
                flags << 24 | CREDIT_CONTROL,
                self.application as u32,
                identifier,
                identifier,
            ];
            [header.map(u32::to_be_bytes).as_flattened(), &avps].concat()
        })
    }
}

pub fn encode_avp(code: u32, data: impl AsRef<[u8]>) -> Vec<u8> {
    encode_with_flags(code, 0x40, data.as_ref())
}

pub fn encode_3gpp_avp(code: u32, parts: &[&[u8]]) -> Vec<u8> {
    encode_with_flags(code, 0xc0, &[&THREE_GPP.to_be_bytes()[..], &parts.concat()].concat())
}

fn encode_with_flags(code: u32, flags: u32, data: &[u8]) -> Vec<u8> {
    let mut avp = [&code.to_be_bytes(), &(flags << 24 | (8 + data.len() as u32)).to_be_bytes(), data].concat();
    avp.resize(avp.len().next_multiple_of(4), 0);
    avp
}
