//! The values of a flow's `application`.

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

macro_rules! applications {
    ($($variant:ident = $label:literal,)+) => {
        /// A protocol that can be recognised from its payload.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Application { $($variant,)+ }

        impl Application {
            pub const ALL: &[Self] = &[$(Self::$variant,)+];

            #[inline]
            pub fn label(self) -> &'static str {
                match self { $(Self::$variant => $label,)+ }
            }
        }
    };
}

/// Serialized as its label, since another version may number the variants differently.
impl Serialize for Application {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.label())
    }
}

impl<'de> Deserialize<'de> for Application {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_label(<&str>::deserialize(deserializer)?).ok_or_else(|| D::Error::custom("unknown application"))
    }
}

impl Application {
    pub fn from_label(label: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|application| application.label() == label)
    }
}

applications! {
    BitTorrent = "bittorrent",
    Dhcp = "dhcp",
    Discord = "discord",
    Dns = "dns",
    Dtls = "dtls",
    Ftp = "ftp",
    Http = "http",
    Imap = "imap",
    Ipsec = "ipsec",
    Mdns = "mdns",
    MpegTs = "mpegts",
    Mqtt = "mqtt",
    Ntp = "ntp",
    OpenVpn = "openvpn",
    Pop3 = "pop3",
    Pptp = "pptp",
    Quic = "quic",
    RakNet = "raknet",
    Rdp = "rdp",
    Rtmp = "rtmp",
    Rtp = "rtp",
    Rtsp = "rtsp",
    Sip = "sip",
    Smb = "smb",
    Smtp = "smtp",
    Snmp = "snmp",
    Socks = "socks",
    Ssdp = "ssdp",
    Ssh = "ssh",
    Stun = "stun",
    TeamViewer = "teamviewer",
    Telegram = "telegram",
    Telnet = "telnet",
    Tls = "tls",
    Vnc = "vnc",
    WhatsApp = "whatsapp",
    WireGuard = "wireguard",
    Xmpp = "xmpp",
    Zoom = "zoom",
}
