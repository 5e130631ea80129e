//! The manual's table of features, against what the profiles have.

use std::collections::HashSet;

use verbsim::sim::{Fabric, Profile};
use verbsim::{Need, Net, Result};

fn cells(line: &str) -> Vec<&str> {
    line.split('|').map(str::trim).collect()
}

fn names(cell: &str) -> impl Iterator<Item = &str> {
    cell.split_whitespace().map(|name| name.trim_matches('`'))
}

#[test]
fn the_table_of_features_has_every_need_and_is_true() -> Result<()> {
    let page = include_str!("../../docs/features.md");
    let mut lines = page.lines().skip_while(|line| !line.starts_with("| Feature |"));
    let header = cells(lines.next().unwrap());
    let rows: Vec<_> = lines.skip(1).take_while(|line| line.starts_with('|')).map(cells).collect();
    for profile in Profile::all() {
        let column = header.iter().position(|cell| names(cell).eq([profile.name()])).unwrap();
        let fabric = Fabric::builder().privileged(true).build()?;
        let (context, mut listed) = (Net::simulated(&fabric, profile)?.host(0)?, HashSet::new());
        for row in &rows {
            for name in names(row[2]) {
                let is_named =
                    |need: &&Need| format!("{need:?}").eq_ignore_ascii_case(&name.replace('_', ""));
                let need =
                    Need::ALL.iter().find(is_named).unwrap_or_else(|| panic!("no need {name}"));
                let is_ticked = row[column] == "✓" && (cfg!(unix) || *need != Need::Dmabuf);
                assert_eq!(need.is_met(&context)?, is_ticked, "{name} on {}", header[column]);
                listed.insert(*need);
            }
        }
        assert_eq!(listed, Need::ALL.iter().copied().collect());
    }
    Ok(())
}
