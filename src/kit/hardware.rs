//! Finding a real port that meets a test's needs.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::need::{Plan, shortfall};
use super::settings::Settings;
use super::{Need, Net};
use crate::{Context, Device, Errno, Error, PortSelector, PortState, Result};

pub(super) type SharedDevice = Arc<dyn Device + Send + Sync>;

/// An active port that the settings allow.
pub(super) struct Candidate {
    device: SharedDevice,
    selector: PortSelector,
    pub label: String,
    probed: Mutex<HashMap<Need, bool>>,
}

pub(super) struct Hardware {
    candidates: Vec<Arc<Candidate>>,
    /// Why each other device or port is out.
    rejected: Vec<String>,
}

impl Hardware {
    #[cfg(feature = "hw")]
    pub fn of_this_machine(settings: &Settings) -> Result<Self> {
        let devices =
            crate::hw::devices()?.into_iter().map(|device| Arc::new(device) as SharedDevice);
        Self::survey(devices.collect(), settings)
    }

    /// Settings that leave no port are an error: whoever set them expects hardware tests to run.
    pub fn survey(mut devices: Vec<SharedDevice>, settings: &Settings) -> Result<Self> {
        if let Some(name) = &settings.device {
            let names: Vec<&str> = devices.iter().map(|device| device.name()).collect();
            if !names.contains(&name.as_str()) {
                let cause =
                    format!("VERBSIM_DEV={name:?}: no such device; this machine has {names:?}");
                return Err(Error::new(Errno::ENODEV, cause));
            }
            devices.retain(|device| device.name() == name);
        }
        let mut hardware = Self { candidates: Vec::new(), rejected: Vec::new() };
        for device in devices {
            if let Err(error) = hardware.add_ports(&device, settings.selector) {
                hardware.rejected.push(format!("{}: {error}", device.name()));
            }
        }
        match hardware.absence() {
            Some(reason)
                if settings.device.is_some() || settings.selector != PortSelector::new() =>
            {
                let cause = format!(
                    "nothing matches VERBSIM_DEV, VERBSIM_PORT, VERBSIM_GID and VERBSIM_GID_TYPE: {reason}"
                );
                Err(Error::new(Errno::ENODEV, cause))
            }
            _ => Ok(hardware),
        }
    }

    fn add_ports(&mut self, device: &SharedDevice, selector: PortSelector) -> Result<()> {
        let context = Context::open(&**device)?;
        let count = context.attr().port_count;
        for port in selector.port.map_or(1..=count, |port| port..=port) {
            let (selector, label) = (selector.port(port), format!("{} port {port}", device.name()));
            if port > count {
                self.rejected.push(format!("{} has no port {port}", device.name()));
                continue;
            }
            let state = context.query_port(port)?.state;
            match selector.select(&context) {
                _ if state != PortState::ACTIVE => {
                    self.rejected.push(format!("{label} is {state}"))
                }
                Err(error) => self.rejected.push(error.to_string()),
                Ok(_) => {
                    let (device, probed) = (Arc::clone(device), Mutex::default());
                    self.candidates.push(Arc::new(Candidate { device, selector, label, probed }));
                }
            }
        }
        Ok(())
    }

    /// Why no test at all can run, if none can.
    pub fn absence(&self) -> Option<String> {
        self.candidates.is_empty().then(|| match self.rejected.as_slice() {
            [] => "no RDMA device found".to_owned(),
            rejected => format!("no usable RDMA port: {}", rejected.join("; ")),
        })
    }

    /// The first port that meets `needs`.
    #[cfg(any(feature = "hw", test))]
    pub fn plan(&self, needs: &[Need]) -> Result<Plan<Arc<Candidate>>> {
        Ok(self.plan_many(needs, 1)?.map(|mut ports| ports.remove(0)))
    }

    /// The ports that meet `needs`: at least one, and up to `most`.
    pub fn plan_many(&self, needs: &[Need], most: usize) -> Result<Plan<Vec<Arc<Candidate>>>> {
        let (mut ports, mut reasons) = (Vec::new(), Vec::from_iter(self.absence()));
        for candidate in &self.candidates {
            if ports.len() == most {
                break;
            }
            match shortfall(&candidate.label, needs, |need| candidate.has(need))? {
                Some(reason) => reasons.push(reason),
                None => ports.push(Arc::clone(candidate)),
            }
        }
        Ok(if ports.is_empty() { Err(reasons.join("; ")) } else { Ok(ports) })
    }
}

impl Candidate {
    fn has(&self, need: Need) -> Result<bool> {
        let mut probed = self.probed.lock();
        if let Some(&is_met) = probed.get(&need) {
            return Ok(is_met);
        }
        let is_met = Context::open_with(&*self.device, self.selector)
            .and_then(|context| need.is_met(&context));
        let is_met = is_met.map_err(|error| {
            Error::new(error.errno(), format!("trying {need} on {}: {error}", self.label))
        })?;
        probed.insert(need, is_met);
        Ok(is_met)
    }

    pub fn run(&self, budget: Duration, body: impl AsyncFnOnce(Net) -> Result<()>) -> Result<()> {
        let net = self.net(budget)?;
        net.block_on(body(net.clone()))
    }

    fn net(&self, budget: Duration) -> Result<Net> {
        let (device, selector) = (Arc::clone(&self.device), self.selector);
        Net::from_hosts(Box::new(move |_| Context::open_for(&*device, selector, Some(budget))))
    }
}

#[cfg(feature = "hw")]
impl super::Test {
    /// Runs `body` once on the real port that the `VERBSIM_…` variables pick, or else on the first
    /// that meets the needs. `ENODEV` if there is none: an ordinary test has no way to be skipped.
    pub fn run_on_hardware(&self, body: impl AsyncFnOnce(Net) -> Result<()>) -> Result<()> {
        let plan = Hardware::of_this_machine(&Settings::from_env()?)?.plan(&self.needs)?;
        plan.map_err(|reason| Error::new(Errno::ENODEV, reason))?.run(self.time_budget, body)
    }
}

/// Simulated devices stand in for the machine's.
#[cfg(all(test, feature = "sim"))]
mod tests {
    use super::*;
    use crate::kit::settings::tests::parse;
    use crate::sim::{DeviceConfig, Fabric, Mode, PortConfig, Profile};
    use crate::{GidType, SgList, Wr};

    fn survey(variables: &str) -> Result<Hardware> {
        let host = Fabric::builder().mode(Mode::Threaded).build()?.add_host("here");
        let two_ports =
            DeviceConfig::new(Profile::mlx5_roce()).port(PortConfig::new()).port(PortConfig::new());
        let roce = host.add_device(two_ports.name("roce0"))?;
        roce.set_link(1, false)?;
        let ib = host.add_device(DeviceConfig::new(Profile::ib()).name("ib0"))?;
        Hardware::survey(vec![Arc::new(roce), Arc::new(ib)], &parse(variables)?)
    }

    fn pick(variables: &str, needs: &[Need]) -> String {
        match survey(variables).and_then(|hardware| hardware.plan(needs)) {
            Ok(Ok(candidate)) => candidate.label.clone(),
            Ok(Err(reason)) => format!("ignored: {reason}"),
            Err(error) => format!("error: {error}"),
        }
    }

    #[test]
    fn the_first_active_port_that_meets_the_needs_is_used() {
        assert_eq!(pick("", &[Need::Rc]), "roce0 port 2");
        assert_eq!(pick("", &[Need::Rc, Need::Sqd]), "ib0 port 1");
        assert_eq!(pick("GID_TYPE=ib", &[]), "ib0 port 1");
        assert_eq!(
            pick("", &[Need::Roce, Need::SrqResize]),
            "ignored: roce0 port 2 lacks SRQ resizing; ib0 port 1 lacks an Ethernet link"
        );
        assert_eq!(pick("DEV=roce0", &[Need::Sqd]), "ignored: roce0 port 2 lacks the SQD state");
    }

    #[test]
    fn variables_that_match_nothing_are_errors() {
        for (variables, cause) in [
            ("DEV=roce1", r#"no such device; this machine has ["roce0", "ib0"]"#),
            ("DEV=roce0 PORT=1", "roce0 port 1 is DOWN"),
            ("PORT=3", "roce0 has no port 3; ib0 has no port 3"),
            ("GID=9", "roce0 port 2 has no GID at index 9"),
            ("DEV=roce0 GID=2 GID_TYPE=v2", "has no ROCE_V2 GID at index 2"),
        ] {
            let picked = pick(variables, &[]);
            assert!(picked.starts_with("error: ") && picked.contains(cause), "{picked}");
        }
    }

    #[test]
    fn hosts_are_contexts_on_the_chosen_port_and_gid() -> Result<()> {
        let net = survey("GID_TYPE=v1")?.plan(&[])?.unwrap().net(Duration::from_secs(120))?;
        let port = net.host(1)?.local_port()?;
        assert_eq!((port.number, port.gid.index, port.gid.gid_type), (2, 2, GidType::ROCE_V1));
        let (client, _server) = net.rc_pair()?;
        client.qp.post(Wr::write(SgList::empty(), Default::default()).signaled())?;
        client.cq.wait()?.success().map(drop)
    }

    #[test]
    fn a_wait_on_real_time_ends_with_the_budget() -> Result<()> {
        let net = survey("")?.plan(&[])?.unwrap().net(Duration::from_millis(1))?;
        assert_eq!(net.host(1)?.create_cq(1)?.wait().unwrap_err().errno(), Errno::ETIMEDOUT);
        Ok(())
    }
}
