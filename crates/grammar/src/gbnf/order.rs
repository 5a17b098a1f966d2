//! Which rules can match nothing, and an order in which each rule precedes those that it can begin with.

use super::parse::{Rule, Term};

/// Whether each rule matches the empty text.
pub fn nullable(rules: &[Rule]) -> Vec<bool> {
    // For each alternative, its rule and how many of its terms are not yet known to be able to match nothing.
    let mut open = Vec::new();
    let mut needed_by = vec![Vec::new(); rules.len()];
    let mut found = Vec::new();
    let mut nullable = vec![false; rules.len()];
    for (index, rule) in rules.iter().enumerate() {
        for terms in &rule.alternatives {
            let mut count = 0;
            for term in terms.iter().filter(|term| !may_be_empty(term, &nullable)) {
                count += 1;
                if let Term::Rule { rule, .. } = term {
                    needed_by[*rule].push(open.len());
                }
            }
            found.extend((count == 0).then_some(index));
            open.push((index, count));
        }
    }
    while let Some(rule) = found.pop() {
        nullable[rule] = true;
        for alternative in std::mem::take(&mut needed_by[rule]) {
            let (owner, count) = &mut open[alternative];
            *count -= 1;
            found.extend((*count == 0).then_some(*owner));
        }
    }
    nullable
}

fn may_be_empty(term: &Term, nullable: &[bool]) -> bool {
    match term {
        Term::Text(text) => text.is_empty(),
        Term::Class(_) | Term::Token(_) => false,
        Term::Rule { rule, min, .. } => *min == 0 || nullable[*rule],
    }
}

/// Each rule's place in the order, or else a named rule that can begin with itself.
pub fn ranks(rules: &[Rule], nullable: &[bool]) -> Result<Vec<u32>, usize> {
    let mut begins_with = vec![Vec::new(); rules.len()];
    let mut callers = vec![0; rules.len()];
    for (index, rule) in rules.iter().enumerate() {
        for terms in &rule.alternatives {
            let empty = terms.iter().take_while(|term| may_be_empty(term, nullable)).count();
            for term in terms.iter().take(empty + 1) {
                if let Term::Rule { rule, max: None | Some(1..), .. } = *term {
                    begins_with[index].push(rule);
                    callers[rule] += 1;
                }
            }
        }
    }
    let mut ready: Vec<_> = (0..rules.len()).filter(|&rule| callers[rule] == 0).collect();
    let mut ranks = vec![0; rules.len()];
    let mut rank = 0;
    while let Some(rule) = ready.pop() {
        (ranks[rule], rank) = (rank, rank + 1);
        for &called in &begins_with[rule] {
            callers[called] -= 1;
            ready.extend((callers[called] == 0).then_some(called));
        }
    }

    // Each rule that is left has a caller that is left, so going from caller to caller ends up in a cycle.
    let Some(left) = callers.iter().position(|&count| count > 0) else { return Ok(ranks) };
    let mut caller = vec![0; rules.len()];
    for rule in (0..rules.len()).filter(|&rule| callers[rule] > 0) {
        begins_with[rule].iter().for_each(|&called| caller[called] = rule);
    }
    let mut rule = (0..rules.len()).fold(left, |rule, _| caller[rule]);
    while rules[rule].name.is_empty() {
        rule = caller[rule];
    }
    Err(rule)
}
