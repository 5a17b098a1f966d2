//! How far a program's stores may grow, on each device that holds a part of them.

use std::sync::Arc;

use ingle_memory::{Budget, Lease};

use crate::{Graph, Store};

/// Where a part of a program lies, and what each entry of its stores takes there.
#[derive(Clone)]
pub struct Footprint {
    budget: Arc<Budget>,
    entry_bytes: [usize; Store::ALL.len()],
}

impl Footprint {
    /// The footprint of `graph`, which may be one part of a program, in the memory of `budget`.
    pub fn new(graph: &Graph, budget: Arc<Budget>) -> Self {
        Self::with_sizes(budget, |store| graph.stored_bytes(store))
    }

    /// A footprint whose entries have these sizes in bytes.
    pub fn with_sizes(budget: Arc<Budget>, entry_bytes: impl Fn(Store) -> usize) -> Self {
        Self { budget, entry_bytes: Store::ALL.map(entry_bytes) }
    }
}

/// The entries that a program's stores have been granted, and the leases that cover them. The default has no bound.
#[derive(Default)]
pub struct Quota {
    accounts: Vec<Account>,
    granted: [usize; Store::ALL.len()],
}

struct Account {
    lease: Lease,
    entry_bytes: [usize; Store::ALL.len()],
}

impl Account {
    fn bytes(&self, store: Store, entries: usize) -> usize {
        self.entry_bytes[store as usize].saturating_mul(entries)
    }
}

impl Quota {
    /// A quota of no entries yet, for a program with these parts.
    pub fn new(footprints: &[Footprint]) -> Self {
        let account =
            |footprint: &Footprint| Account { lease: footprint.budget.lease(), entry_bytes: footprint.entry_bytes };
        Self { accounts: footprints.iter().map(account).collect(), ..Self::default() }
    }

    /// How many entries a store may have.
    pub fn granted(&self, store: Store) -> usize {
        self.granted[store as usize]
    }

    /// How many more entries of a store the budgets have room for.
    pub fn spare(&self, store: Store) -> usize {
        let spare = |account: &Account| account.lease.budget().left().checked_div(account.bytes(store, 1));
        self.accounts.iter().filter_map(spare).min().unwrap_or(usize::MAX)
    }

    /// The bytes that the tightest of the budgets has left.
    pub fn spare_bytes(&self) -> usize {
        let holders = self.accounts.iter().filter(|account| account.entry_bytes.iter().any(|&bytes| bytes > 0));
        holders.map(|account| account.lease.budget().left()).min().unwrap_or(usize::MAX)
    }

    /// Grants a store at least `entries`, if the budgets have room.
    pub fn grow(&mut self, store: Store, entries: usize) -> bool {
        self.grant(store, entries, Lease::try_grow)
    }

    /// Grants a store at least `entries`, even beyond the budgets, if the memory is there.
    pub fn overdraw(&mut self, store: Store, entries: usize) -> bool {
        self.grant(store, entries, Lease::overdraw)
    }

    /// Asks other programs to make room for a store's `entries`, and says whether any may.
    pub fn ask_others(&self, store: Store, entries: usize) -> bool {
        let more = entries.saturating_sub(self.granted(store));
        let ask =
            |account: &Account| account.bytes(store, more) > 0 && account.lease.ask_others(account.bytes(store, more));
        self.accounts.iter().map(ask).fold(false, |any, may| any | may)
    }

    /// Gives back all but `entries` of a store, which the program is to be [truncated](crate::Program::truncate) to.
    pub fn shrink(&mut self, store: Store, entries: usize) {
        let fewer = self.granted(store).saturating_sub(entries);
        self.granted[store as usize] -= fewer;
        self.accounts.iter().for_each(|account| account.lease.shrink(account.bytes(store, fewer)));
    }

    /// Has `shrink` called when another program needs memory, with the bytes to free of the stores as a whole.
    pub fn on_pressure(&self, shrink: impl Fn(usize) + Clone + Send + Sync + 'static) {
        let own = |account: &Account| account.entry_bytes.iter().sum::<usize>();
        let whole: usize = self.accounts.iter().map(own).sum();
        for account in &self.accounts {
            let factor = whole.div_ceil(own(account).max(1));
            let shrink = shrink.clone();
            account.lease.on_pressure(move |bytes| shrink(bytes.saturating_mul(factor)));
        }
    }

    /// Whether some of the stores lie outside the host's memory.
    pub fn is_on_gpu(&self) -> bool {
        let has_stores = |account: &&Account| account.entry_bytes.iter().any(|&bytes| bytes > 0);
        self.accounts.iter().filter(has_stores).any(|account| !Arc::ptr_eq(account.lease.budget(), &Budget::host()))
    }

    fn grant(&mut self, store: Store, entries: usize, take: fn(&Lease, usize) -> bool) -> bool {
        let more = entries.saturating_sub(self.granted(store));
        let is_refused =
            |account: &Account| account.bytes(store, more) > 0 && !take(&account.lease, account.bytes(store, more));
        if let Some(refused) = self.accounts.iter().position(is_refused) {
            self.accounts[..refused].iter().for_each(|account| account.lease.shrink(account.bytes(store, more)));
            return false;
        }
        self.granted[store as usize] += more;
        true
    }
}

#[test]
fn a_store_grows_only_as_far_as_each_of_its_devices_allows() {
    let [large, small] = [1000, 100].map(Budget::new);
    let pages_of = |bytes: usize| move |store| if store == Store::Pages { bytes } else { 0 };
    let mut quota = Quota::new(&[
        Footprint::with_sizes(large.clone(), pages_of(30)),
        Footprint::with_sizes(small.clone(), pages_of(10)),
    ]);
    assert!(quota.grow(Store::Pages, 8) && !quota.grow(Store::Pages, 11) && quota.grow(Store::States, 99));
    assert_eq!([quota.spare(Store::Pages), large.left(), small.left()], [2, 760, 20]);
    quota.shrink(Store::Pages, 3);
    assert_eq!([quota.granted(Store::Pages), large.left(), small.left()], [3, 910, 70]);
}
