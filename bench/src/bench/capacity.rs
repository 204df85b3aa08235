//! The search for the most callers that a server carries: double until it fails, then halve the gap.

pub struct Search {
    most: u32,
    /// The most callers that were served well, and the fewest that were not.
    pub carried: u32,
    pub too_many: Option<u32>,
}

impl Search {
    pub fn up_to(most: u32) -> Self {
        Self { most, carried: 0, too_many: None }
    }

    /// The number to try, until the answer is known: exactly below 40 callers, and then within a twentieth.
    pub fn next(&self) -> Option<u32> {
        match self.too_many {
            None => (self.carried < self.most).then(|| (self.carried * 2).clamp(1, self.most)),
            Some(too_many) => {
                let gap = too_many - self.carried;
                (gap > (self.carried / 20).max(1)).then_some(self.carried + gap / 2)
            }
        }
    }

    pub fn note(&mut self, callers: u32, served_well: bool) {
        if served_well { self.carried = callers } else { self.too_many = Some(callers) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_search_finds_any_capacity_in_a_few_runs() {
        for capacity in 0..400 {
            let (mut search, mut runs) = (Search::up_to(300), 0);
            while let Some(callers) = search.next() {
                search.note(callers, callers <= capacity);
                runs += 1;
            }
            let reachable = capacity.min(300);
            let slack = if capacity < 40 { 0 } else { reachable / 20 };
            assert!((reachable - slack..=reachable).contains(&search.carried) && runs <= 14, "{capacity}");
            assert_eq!(search.too_many.is_none(), capacity >= 300);
        }
    }
}
