//! What a peer must know to reach a QP, and its text form.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use crate::{Errno, Error, Gid, Lid, Mtu, Psn, Qpn, Result};

const VERSION: &str = "verbsim/1";
const MAX_TEXT_LEN: usize = 1024;

/// What a peer must know to reach a QP.
///
/// To get it to another machine, send it as one line of text, by any means:
///
/// ```
/// use verbsim::Endpoint;
///
/// let line = "verbsim/1 qpn=0x12 psn=0x345 lid=0x0 gid=::ffff:10.0.0.1 grh=1 mtu=1024 reads=16 qkey=0x11111111";
/// let endpoint: Endpoint = line.parse()?;
/// assert_eq!(endpoint.to_string(), line);
/// # Ok::<(), verbsim::Error>(())
/// ```
///
/// The first word is the format's version. Fields come in any order; unknown ones are skipped, so
/// that later releases can add some.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Endpoint {
    /// The QP's number.
    pub qpn: Qpn,
    /// The first PSN that it sends.
    pub psn: Psn,
    /// Its port's LID; 0 on Ethernet.
    pub lid: Lid,
    /// Its source GID.
    pub gid: Gid,
    /// Whether it sends and expects a global route header.
    pub uses_grh: bool,
    /// Its port's MTU.
    pub mtu: Mtu,
    /// How many reads and atomics it serves at once.
    pub max_dest_rd_atomic: u8,
    /// UD only: its Q_Key.
    pub qkey: u32,
}

impl Endpoint {
    /// The endpoint of a program that does not use verbsim. It is taken to use a global route if
    /// it has no LID, to have an MTU of 1,024, to serve one read at once, and to have Q_Key 0.
    pub fn new(qpn: Qpn, psn: Psn, lid: Lid, gid: Gid) -> Self {
        Self {
            qpn,
            psn,
            lid,
            gid,
            uses_grh: lid.0 == 0,
            mtu: Mtu::MTU_1024,
            max_dest_rd_atomic: 1,
            qkey: 0,
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { qpn, psn, lid, gid, max_dest_rd_atomic: reads, qkey, .. } = self;
        let (grh, mtu) = (u8::from(self.uses_grh), self.mtu.bytes());
        write!(
            f,
            "{VERSION} qpn={qpn} psn={psn} lid={lid} gid={gid} grh={grh} mtu={mtu} reads={reads} qkey={qkey:#x}"
        )
    }
}

fn invalid(cause: String) -> Error {
    Error::new(Errno::EINVAL, cause).in_call("parse endpoint")
}

struct Fields<'a>(&'a str);

impl Fields<'_> {
    fn get<T>(
        &self,
        name: &str,
        expected: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<T> {
        let mut values =
            self.0.split_whitespace().filter_map(|word| word.strip_prefix(name)?.strip_prefix('='));
        match (values.next(), values.next()) {
            (Some(value), None) => parse(value)
                .ok_or_else(|| invalid(format!("{name} is {value:?}; expected {expected}"))),
            (Some(_), Some(_)) => Err(invalid(format!("{name} is given twice"))),
            (None, _) => Err(invalid(format!("{name} is missing"))),
        }
    }

    fn number(&self, name: &str, bits: u32) -> Result<u32> {
        self.get(name, &format!("a number below 2^{bits}"), |text| {
            let number = text
                .strip_prefix("0x")
                .map_or_else(|| text.parse(), |hex| u32::from_str_radix(hex, 16));
            number.ok().filter(|&number| u64::from(number) >> bits == 0)
        })
    }
}

impl FromStr for Endpoint {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.len() > MAX_TEXT_LEN {
            return Err(invalid(format!(
                "{} bytes, where an endpoint has at most {MAX_TEXT_LEN}",
                text.len()
            )));
        }
        let fields = Fields(text.trim_start_matches('\u{feff}'));
        let version = fields.0.split_whitespace().next().unwrap_or_default();
        if version != VERSION {
            return Err(invalid(format!("it starts with {version:?}, not {VERSION:?}")));
        }
        Ok(Self {
            qpn: Qpn(fields.number("qpn", 24)?),
            psn: Psn::new(fields.number("psn", 24)?),
            lid: Lid(fields.number("lid", 16)? as u16),
            gid: fields.get("gid", "an IP address", |text| text.parse::<IpAddr>().ok())?.into(),
            uses_grh: fields.number("grh", 1)? == 1,
            mtu: fields.get("mtu", "256, 512, 1024, 2048 or 4096", |text| {
                Mtu::from_bytes(text.parse().ok()?)
            })?,
            max_dest_rd_atomic: fields.number("reads", 8)? as u8,
            qkey: fields.number("qkey", 32)?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LINE: &str =
        "verbsim/1 qpn=0x12 psn=0x345 lid=0x7 gid=fe80::1 grh=0 mtu=4096 reads=16 qkey=0xabc";

    #[test]
    fn version_1_keeps_its_meaning() {
        let gid = "fe80::1".parse::<IpAddr>().unwrap().into();
        let plain = Endpoint::new(Qpn(0x12), Psn::new(0x345), Lid(7), gid);
        let expected =
            Endpoint { mtu: Mtu::MTU_4096, max_dest_rd_atomic: 16, qkey: 0xabc, ..plain };
        for line in
            [LINE.to_owned(), format!("\u{feff} {LINE} later=1\r\n"), LINE.replace("0x12", "18")]
        {
            assert_eq!(line.parse::<Endpoint>().unwrap(), expected, "{line:?}");
        }
    }

    #[test]
    fn a_bad_line_names_its_fault() {
        for (line, fault) in [
            (String::new(), r#"starts with """#),
            (LINE.replace("/1", "/2"), r#"starts with "verbsim/2""#),
            (LINE.replace("psn=0x345", ""), "psn is missing"),
            (format!("{LINE} lid=1"), "lid is given twice"),
            (
                LINE.replace("0x12", "0x1000000"),
                "qpn is \"0x1000000\"; expected a number below 2^24",
            ),
            (LINE.replace("4096", "1500"), "mtu is \"1500\""),
            (LINE.replace("fe80::1", "\u{1b}[2J"), r#"gid is "\u{1b}[2J""#),
            (LINE.repeat(20), "at most 1024"),
        ] {
            let error = line.parse::<Endpoint>().unwrap_err();
            assert!(error.errno() == Errno::EINVAL && error.to_string().contains(fault), "{error}");
        }
    }
}
