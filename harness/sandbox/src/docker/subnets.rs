//! Gives the networks of Compose projects small subnets.
//!
//! By default Docker gives each network a whole block from its address pools, and has only about 30
//! of them. So drydock has Docker choose one block, which respects its settings and this machine's
//! routes, and divides that block among the networks of all its projects.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use anyhow::Result;
use bollard::models::{Network, NetworkCreateRequest};
use ipnet::Ipv4Net;
use tokio::sync::Mutex;

use super::daemon::{Daemon, call};
use super::labels;

/// The prefix length of a subnet, which leaves it 61 addresses for containers.
const PREFIX: u8 = 26;
/// The most containers for which a subnet is used.
pub const MAX_CONTAINERS: usize = 50;
/// A block is divided into at most this many subnets.
const MAX_PER_BLOCK: usize = 4096;

/// A subnet that this process gives to no other network until this is dropped.
pub struct Lease {
    pub subnet: Ipv4Net,
    /// The block that it is part of.
    pub block: Ipv4Net,
}

#[derive(Default)]
pub struct Subnets(Mutex<Vec<Weak<Lease>>>);

impl Subnets {
    /// Finds a free subnet. `None` if Docker's own blocks are no larger than a subnet.
    pub async fn lease(&self, daemon: &Daemon) -> Result<Option<Arc<Lease>>> {
        let mut leases = self.0.lock().await;
        leases.retain(|lease| lease.strong_count() > 0);
        let held: Vec<_> = leases.iter().filter_map(Weak::upgrade).collect();
        let networks = call("listing networks", daemon.docker.list_networks(None)).await?;
        let in_use = networks.iter().flat_map(subnets_of);
        let taken: Vec<_> = in_use.chain(held.iter().map(|lease| lease.subnet)).collect();

        // The labels name the blocks of other drydock processes too.
        let mut blocks: Vec<_> = networks.iter().filter_map(block_of).collect();
        blocks.extend(held.iter().map(|lease| lease.block));
        blocks.sort();
        blocks.dedup();
        let mut found = blocks.into_iter().find_map(|block| free_subnet(block, &taken));
        if found.is_none() {
            found = new_block(daemon).await?.and_then(|block| free_subnet(block, &taken));
        }
        let lease = found.map(Arc::new);
        leases.extend(lease.iter().map(Arc::downgrade));
        Ok(lease)
    }
}

/// Picks at random, so that two processes which look at the same moment rarely pick alike. If they
/// do, Docker refuses the second network, and its project is started again.
fn free_subnet(block: Ipv4Net, taken: &[Ipv4Net]) -> Option<Lease> {
    let overlaps =
        |subnet: &Ipv4Net| taken.iter().any(|it| it.contains(subnet) || subnet.contains(it));
    let subnets = block.subnets(PREFIX).ok()?.take(MAX_PER_BLOCK);
    let free: Vec<_> = subnets.filter(|subnet| !overlaps(subnet)).collect();
    let random = uuid::Uuid::new_v4().as_u128() as u32 as usize;
    Some(Lease { subnet: *free.get(random.checked_rem(free.len())?)?, block })
}

/// Has Docker choose a block, by making a network and removing it again.
async fn new_block(daemon: &Daemon) -> Result<Option<Ipv4Net>> {
    let docker = &daemon.docker;
    let name = format!("drydock-{}", uuid::Uuid::new_v4().simple());
    // If drydock is killed here, a sweep removes the network as it does a project's.
    let mut labels: HashMap<_, _> = labels::owned();
    labels.insert(labels::PROJECT.to_owned(), name.clone());
    let request = NetworkCreateRequest {
        name: name.clone(),
        internal: Some(true),
        labels: Some(labels),
        ..Default::default()
    };
    let id = call("making a network", docker.create_network(request)).await?.id;
    let made = daemon.networks(&format!("{}={name}", labels::PROJECT)).await;
    call("removing a network", docker.remove_network(&id)).await?;
    Ok(made?.iter().flat_map(subnets_of).next())
}

fn subnets_of(network: &Network) -> impl Iterator<Item = Ipv4Net> {
    let ranges = network.ipam.iter().flat_map(|ipam| ipam.config.iter().flatten());
    ranges.filter_map(|range| range.subnet.as_ref()?.parse().ok())
}

fn block_of(network: &Network) -> Option<Ipv4Net> {
    network.labels.as_ref()?.get(labels::BLOCK)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_is_divided_until_it_is_full() {
        let block: Ipv4Net = "192.168.16.0/20".parse().unwrap();
        let mut taken =
            vec!["192.168.16.0/24".parse().unwrap(), "192.168.31.8/29".parse().unwrap()];
        while let Some(lease) = free_subnet(block, &taken) {
            assert!(block.contains(&lease.subnet) && !taken.contains(&lease.subnet));
            taken.push(lease.subnet);
        }
        assert_eq!(taken.len() - 2, 64 - 4 - 1);
        assert!(free_subnet(block, &["192.168.0.0/16".parse().unwrap()]).is_none());
        assert!(free_subnet("10.0.0.0/28".parse().unwrap(), &[]).is_none());
    }
}
