//! How much one address, one token and all clients together may ask of the server.

use std::collections::HashMap;
use std::hash::Hash;
use std::net::{IpAddr, Ipv6Addr};
use std::num::NonZeroU32;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use axum::http::HeaderMap;
use governor::clock::Clock;
use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter};
use ipnet::IpNet;
use rustix::process::{Resource, getrlimit};
use tokio::sync::Semaphore;

use super::containers::ContainerNetworks;
use super::error::{Answer, Refusal};

const MAX_CONNECTIONS: usize = 4096;
/// A whole university may come from one address.
const MAX_PER_ADDRESS: usize = 256;
const MAX_STREAMS_PER_TOKEN: usize = 32;
const MAX_WRITES_PER_TEAM: usize = 8;
/// A team's report is made in memory, from all of its trials.
const MAX_REPORTS: usize = 2;
/// Once a limiter knows this many keys, it forgets those that have been quiet.
const MAX_KEYS: usize = 10_000;

/// Where a request comes from. `None` is this machine, or a proxy that did not say for whom it asks:
/// either stands for many clients, so only the overall limits apply to it.
pub type Client = Option<IpAddr>;

pub struct Limits {
    proxies: Vec<IpNet>,
    containers: ContainerNetworks,
    pub connections: Slots<IpAddr>,
    pub streams: Slots<IpAddr>,
    pub streams_of_token: Slots<String>,
    /// Uploads and choices that are being received or entered.
    writes: Slots<String>,
    /// Reports that are being made or sent.
    pub reports: Slots<String>,
    pub report_makers: Arc<Semaphore>,
    pub requests: Rate<IpAddr>,
    pub requests_of_token: Rate<String>,
    /// Uploads, choices and reports, which each cost the server real work.
    pub work_of_team: Rate<String>,
}

impl Limits {
    pub fn new(proxies: Vec<IpNet>) -> Self {
        // Trials need files too, and an upload has one beside its connection.
        let files = getrlimit(Resource::Nofile).current.map_or(usize::MAX, |it| it as usize);
        let connections = MAX_CONNECTIONS.min(files / 5 * 2);
        Self {
            proxies,
            containers: ContainerNetworks::default(),
            connections: Slots::new(MAX_PER_ADDRESS, connections),
            // Those who only watch must leave room for those who upload.
            streams: Slots::new(MAX_PER_ADDRESS / 4 * 3, connections / 4 * 3),
            streams_of_token: Slots::new(MAX_STREAMS_PER_TOKEN, usize::MAX),
            writes: Slots::new(MAX_WRITES_PER_TEAM, usize::MAX),
            reports: Slots::new(2, usize::MAX),
            report_makers: Arc::new(Semaphore::new(MAX_REPORTS)),
            requests: Rate::new("requests from this address", 600, Duration::from_millis(10)),
            requests_of_token: Rate::new(
                "requests with this token",
                600,
                Duration::from_millis(20),
            ),
            work_of_team: Rate::new("uploads, choices and reports", 60, Duration::from_secs(5)),
        }
    }

    /// Lets a team begin an upload or a choice.
    pub fn admit_write(&self, team: &String) -> Answer<Slot<String>> {
        let slot = self.writes.take(Some(team.clone()), "uploads at once")?;
        self.work_of_team.check(team).map(|()| slot)
    }

    /// Whether `client` is a container on this machine, and so may be an agent.
    pub fn is_container(&self, client: Client) -> bool {
        client.is_some_and(|address| self.containers.contain(address))
    }

    /// The client of a connection from `peer`.
    pub fn client_at(&self, peer: IpAddr) -> Client {
        let peer = peer.to_canonical();
        let is_proxy = peer.is_loopback() || self.proxies.iter().any(|net| net.contains(&peer));
        // One subscriber has a whole /64 of IPv6 addresses.
        (!is_proxy).then(|| match peer {
            IpAddr::V6(v6) => Ipv6Addr::from_bits(v6.to_bits() >> 64 << 64).into(),
            v4 => v4,
        })
    }

    /// The client of a request. Each proxy adds the address that it got the request from, so the last that
    /// is no proxy's is true, and all before it are the client's own words.
    pub fn client_of(&self, peer: IpAddr, headers: &HeaderMap) -> Client {
        let lines = headers.get_all("x-forwarded-for").iter().rev();
        let hops = lines.flat_map(|line| line.as_bytes().rsplit(|byte| *byte == b','));
        let hops = hops.map_while(|hop| str::from_utf8(hop).ok()?.trim().parse().ok());
        [peer].into_iter().chain(hops).find_map(|address| self.client_at(address))
    }
}

/// Allows each key a burst, and then one more after each interval.
pub struct Rate<K: Clone + Eq + Hash> {
    what: &'static str,
    limiter: DefaultKeyedRateLimiter<K>,
}

impl<K: Clone + Eq + Hash> Rate<K> {
    fn new(what: &'static str, burst: u32, interval: Duration) -> Self {
        let burst = NonZeroU32::new(burst).unwrap_or(NonZeroU32::MIN);
        let quota = Quota::with_period(interval).unwrap_or(Quota::per_second(burst));
        Self { what, limiter: RateLimiter::keyed(quota.allow_burst(burst)) }
    }

    pub fn check(&self, key: &K) -> Answer<()> {
        if self.limiter.len() > MAX_KEYS {
            self.limiter.retain_recent();
        }
        self.limiter.check_key(key).map_err(|until| {
            Refusal::too_many(self.what, until.wait_time_from(self.limiter.clock().now()))
        })
    }
}

/// Limits how many of something are open at once, for each key and in all.
pub struct Slots<K> {
    per_key: usize,
    overall: usize,
    taken: Arc<Mutex<Taken<K>>>,
}

struct Taken<K> {
    by_key: HashMap<K, usize>,
    total: usize,
}

/// It is free again once this is dropped.
pub struct Slot<K: Eq + Hash> {
    key: Option<K>,
    taken: Arc<Mutex<Taken<K>>>,
}

fn lock<K>(taken: &Mutex<Taken<K>>) -> MutexGuard<'_, Taken<K>> {
    taken.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<K: Clone + Eq + Hash> Slots<K> {
    fn new(per_key: usize, overall: usize) -> Self {
        let taken = Arc::new(Mutex::new(Taken { by_key: HashMap::new(), total: 0 }));
        Self { per_key, overall, taken }
    }

    pub fn total(&self) -> usize {
        lock(&self.taken).total
    }

    /// Takes a slot. `what` is such as "uploads at once".
    pub fn take(&self, key: Option<K>, what: &str) -> Answer<Slot<K>> {
        let mut taken = lock(&self.taken);
        let of_key = key.as_ref().and_then(|key| taken.by_key.get(key)).copied().unwrap_or(0);
        if taken.total >= self.overall || of_key >= self.per_key {
            return Err(Refusal::too_many(what, Duration::from_secs(2)));
        }
        taken.total += 1;
        taken.by_key.extend(key.clone().map(|key| (key, of_key + 1)));
        Ok(Slot { key, taken: self.taken.clone() })
    }
}

impl<K: Eq + Hash> Drop for Slot<K> {
    fn drop(&mut self) {
        let mut taken = lock(&self.taken);
        taken.total -= 1;
        if let Some(key) = self.key.take()
            && let Some(count @ 2..) = taken.by_key.remove(&key)
        {
            taken.by_key.insert(key, count - 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn only_a_proxy_is_believed_about_the_client() {
        let limits = Limits::new(vec!["10.0.0.0/8".parse().unwrap()]);
        let client = |peer: &str, lines: &[&[u8]]| {
            let mut headers = HeaderMap::new();
            for line in lines {
                headers.append("x-forwarded-for", (*line).try_into().unwrap());
            }
            limits.client_of(peer.parse().unwrap(), &headers).map(|it| it.to_string())
        };
        let some = |address: &str| Some(address.to_owned());
        assert_eq!(client("127.0.0.1", &[]), None);
        assert_eq!(client("192.0.2.1", &[b"127.0.0.1"]), some("192.0.2.1"));
        assert_eq!(client("::ffff:127.0.0.1", &[b"192.0.2.9, 192.0.2.1"]), some("192.0.2.1"));
        assert_eq!(client("10.1.1.1", &[b"\xff", b"\xff,192.0.2.1, 10.2.2.2"]), some("192.0.2.1"));
        assert_eq!(client("2001:db8::5", &[]), some("2001:db8::"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn nothing_that_a_client_writes_hides_its_address(claim in "[ -~]{0,40}|[0-9.:, ]{0,40}") {
            let line = format!("{claim}, 192.0.2.1").try_into().unwrap();
            let headers = HeaderMap::from_iter([("x-forwarded-for".try_into().unwrap(), line)]);
            let client = Limits::new(Vec::new()).client_of([127, 0, 0, 1].into(), &headers);
            prop_assert_eq!(client, Some([192, 0, 2, 1].into()));
        }
    }

    #[test]
    fn slots_run_out_for_a_key_and_for_all_and_come_back() {
        let slots = Slots::new(2, 3);
        let take = |key| slots.take(key, "").ok();
        let held = [take(Some('a')), take(Some('a')), take(Some('a')), take(None), take(Some('b'))];
        assert_eq!(held.each_ref().map(Option::is_some), [true, true, false, true, false]);
        drop(held);
        assert!(slots.total() == 0 && lock(&slots.taken).by_key.is_empty());
    }
}
