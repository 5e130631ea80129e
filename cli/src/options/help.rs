//! What `--help` prints.

use verbsim_sim::Profile;

pub(super) fn general() -> String {
    let profiles: Vec<&str> = Profile::all().iter().map(Profile::name).collect();
    let (default, profiles) = (Profile::default().name(), profiles.join(", "));
    format!(
        "\
Runs an unmodified RDMA program on a simulated NIC.

Usage: verbsim run [OPTIONS] [--] PROGRAM [ARGUMENTS]...
       verbsim status [--fabric NAME]        Say what a running fabric waits for
       verbsim fault [--fabric NAME] FAULT   Inject one now; see `verbsim fault --help`
       verbsim compare [--dev NAME]          Hold a real device against the model; see its --help

The fabric:
      --fabric NAME            Join the fabric called NAME, and start it if need be.
                               Without it, PROGRAM and its children get one of their own
      --scenario FILE          Take hosts, subnets, faults and settings from this TOML file
      --host NAME              Run on this host of the scenario [default: the first].
                               Inside `verbsim run`, this alone joins that fabric
      --profile PROFILE        The kind of device [default: {default}]:
                               {profiles}
      --devices N              Have N devices, called sim0, sim1, ... [default: 1]
      --device NAME[=PROFILE]  Have a device called NAME instead; repeat it for more
      --privileged             Allow raw Ethernet and low ports without root
      --memlock                Count registered memory against RLIMIT_MEMLOCK

Faults:
      --loss CHANCE            Lose each packet with this chance, from 0 to 1
      --fault FAULT            Inject FAULT, such as 'delay by=2ms chance=0.1'; repeat it for more
      --unkind                 Do things late and out of order, wherever the rules allow it
      --seed N                 Make the choices by chance from N [default: 0]
      --time-scale FACTOR      Run the devices' timers FACTOR times as fast

Explanations:
      --quiet                  Print no explanation and no finding
      --strict[=errors]        Fail if the checker finds anything, or an error
      --allow KIND[,KIND]...   Let findings of these kinds pass --strict
      --findings FILE          Write the findings as JSON
      --pcap FILE              Capture every packet, for Wireshark
      --trace FILE             Write a timeline, for Perfetto

  -h, --help                   Print this help
  -V, --version                Print the version

The exit status is PROGRAM's; or 123 if only --strict fails it, 125 if verbsim fails,
126 if PROGRAM cannot be run, and 127 if it is not found.
"
    )
}

pub(super) fn faults() -> String {
    format!(
        "\
Makes something go wrong on a running fabric.

Usage: verbsim fault [--fabric NAME] KIND [KEY=VALUE]...
       verbsim fault [--fabric NAME] --clear

Inside `verbsim run`, the fabric is that one unless another is named.

{}
",
        verbsim_sim::remote::FAULT_USAGE.trim_end()
    )
}

pub(super) fn compare() -> String {
    let programs = super::compare::DEFAULT_PROGRAMS;
    format!(
        "\
Runs random verbs programs, legal and illegal, on a device and on the model, and reports where they differ.

Usage: verbsim compare [OPTIONS] > report.txt

      --dev NAME       The device, if there is more than one
      --port N         Its port [default: the first that is active]
      --gid N          The index of the GID [default: RoCE v2 before v1, and IPv4 before IPv6]
      --programs N     How many programs [default: {programs}]
      --seed N         The seed of the first; each later one has the next [default: 0]
      --no-departures  Report the device's recorded departures from the rules too

All traffic goes from the port to itself. The command must have been built with `--features hw`.

The exit status is 0 if all agree, 1 if some disagree, and 125 if verbsim fails.
"
    )
}
