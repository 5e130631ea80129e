//! What iproute2's `devlink` finds under `verbsim run`.

mod support;

use support::Outcome;

/// Runs `devlink ARGUMENTS`, where `$device` is the handle of a device of this profile.
fn devlink(profile: &str, arguments: &str) -> Outcome {
    let script = format!(
        "device=pci/$(basename $(realpath /sys/class/infiniband/sim0/device)); \
         PATH=$PATH:/usr/sbin:/sbin; devlink {arguments}"
    );
    support::run(&["--profile", profile], "sh", &["-c", &script])
}

#[test]
fn roce_is_enabled_on_ethernet_alone() {
    let question = "dev param show $device name enable_roce";
    devlink("roce", question).succeeds().prints("cmode driverinit value true");
    devlink("mlx5-ib", question).succeeds().prints("cmode driverinit value false");
}

#[test]
fn only_mlx5_is_listed() {
    devlink("roce", "dev show | grep -x $device").succeeds();
    devlink("roce", "dev param show | grep -A1 $device").succeeds().prints("name enable_roce");
    devlink("efa", "dev show $device").exits_with(1);
}

#[test]
fn what_is_not_modelled_is_refused() {
    devlink("roce", "dev eswitch show $device").exits_with(1).complains("not supported");
    devlink("roce", "dev param show $device name max_macs").exits_with(1).complains("Invalid");
    devlink("roce", "dev show pci/ffff:00:00.0").exits_with(1).complains("No such device");
}
