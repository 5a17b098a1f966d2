//! Each stage against its definition, worked by hand or written out plainly with a full sort.

use ingle_gguf::Metadata;

use super::*;

/// Token 0 is `a`, and so on to `e`.
const PIECES: [&str; 9] = ["a", "b", "c", "d", "e", ".\n", "-", ">", "x-"];

fn sampler(settings: Sampling) -> Sampler {
    let mut metadata = Metadata::default();
    metadata.set("tokenizer.ggml.model", "llama");
    metadata.set("tokenizer.ggml.tokens", PIECES.to_vec());
    metadata.set("tokenizer.ggml.scores", vec![0.0_f32; PIECES.len()]);
    settings.check().unwrap();
    Sampler::new(settings, &Tokenizer::from_gguf(&metadata).unwrap().into())
}

fn plain() -> Sampling {
    Sampling { temperature: 1.0, top_k: 0, top_p: 1.0, min_p: 0.0, seed: Some(1), ..Sampling::default() }
}

/// The tokens that can be drawn, and their logits.
fn narrowed(settings: Sampling, logits: &[f32], history: &[Token]) -> (Vec<Token>, Vec<f32>) {
    let mut logits = logits.to_vec();
    let candidates = sampler(settings).narrow(&mut logits, history).unwrap();
    candidates.at_least(f32::MIN).iter().map(|kept| (candidates.token(kept.index as usize), kept.value)).unzip()
}

/// Draws from probabilities of 0.2, 0.4, 0.1 and 0.3, beside a token that a grammar ruled out.
#[track_caller]
fn assert_probabilities(settings: Sampling, expected: [f32; 4]) {
    let mut sampler = sampler(settings);
    let mut counts = [0.0; 4];
    for _ in 0..40_000 {
        counts[sampler.sample(&mut [0.2, 0.4, 0.1, 0.3, 0.0].map(f32::ln), &[]).unwrap() as usize] += 1.0 / 40_000.0;
    }
    for (probability, weight) in counts.iter().zip(expected) {
        let expected = weight / expected.iter().sum::<f32>();
        assert!((probability - expected).abs() < 0.01 && (*probability == 0.0) == (expected == 0.0), "{counts:?}");
    }
}

#[test]
fn each_setting_gives_the_distribution_that_defines_it() {
    assert_probabilities(plain(), [2.0, 4.0, 1.0, 3.0]);
    assert_probabilities(Sampling { temperature: 0.5, ..plain() }, [4.0, 16.0, 1.0, 9.0]);
    assert_probabilities(Sampling { temperature: 0.0, ..plain() }, [0.0, 1.0, 0.0, 0.0]);
    assert_probabilities(Sampling { top_k: 2, ..plain() }, [0.0, 4.0, 0.0, 3.0]);
    assert_probabilities(Sampling { top_p: 0.75, ..plain() }, [2.0, 4.0, 0.0, 3.0]);
    assert_probabilities(Sampling { top_p: 0.0, ..plain() }, [0.0, 1.0, 0.0, 0.0]);
    assert_probabilities(Sampling { min_p: 0.6, ..plain() }, [0.0, 4.0, 0.0, 3.0]);
    // The entropy is 1.28 nats, and the surprises are 1.61, 0.92, 2.30 and 1.20.
    assert_probabilities(Sampling { typical_p: 0.45, ..plain() }, [2.0, 0.0, 0.0, 3.0]);
    // The logits' standard deviation is 0.52, and they lie 0.69, 0, 1.39 and 0.29 below the highest.
    assert_probabilities(Sampling { top_n_sigma: 1.3, ..plain() }, [0.0, 4.0, 0.0, 3.0]);
    assert_probabilities(Sampling { top_n_sigma: 1.4, ..plain() }, [2.0, 4.0, 0.0, 3.0]);
    let logit_bias = vec![(2, 5_f32.ln()), (1, f32::NEG_INFINITY), (4, f32::INFINITY)];
    assert_probabilities(Sampling { logit_bias, ..plain() }, [2.0, 0.0, 5.0, 3.0]);
}

#[test]
fn xtc_at_times_keeps_only_the_least_of_the_top_choices() {
    let xtc = |xtc_probability, xtc_threshold| Sampling { xtc_probability, xtc_threshold, ..plain() };
    assert_probabilities(xtc(1.0, 0.15), [2.0, 0.0, 1.0, 0.0]);
    assert_probabilities(xtc(1.0, 0.35), [2.0, 4.0, 1.0, 3.0]);
    assert_probabilities(xtc(0.25, 0.25), [0.15 + 2.0 / 24.0, 0.3, 0.075 + 1.0 / 24.0, 0.225 + 3.0 / 24.0]);
}

#[test]
fn dynamic_temperature_follows_the_entropy_through_its_range() {
    // This has 1.75 of the 2 bits that four tokens can have.
    let logits = [0.5, 0.25, 0.125, 0.125, 0.0].map(f32::ln);
    for (temperature, dynatemp_exponent, expected) in [(1.0, 1.0, 0.5 + 0.875), (0.3, 2.0, 0.8 * 0.875 * 0.875)] {
        let settings = Sampling { temperature, dynatemp_range: 0.5, dynatemp_exponent, ..plain() };
        assert!((logits[1] / narrowed(settings, &logits, &[]).1[1] - expected).abs() < 1e-5);
    }
}

#[test]
fn stages_run_in_their_order_and_only_if_listed() {
    assert_probabilities(Sampling { top_k: 3, top_p: 0.75, ..plain() }, [0.0, 4.0, 0.0, 3.0]);
    let settings = Sampling { temperature: 0.5, top_p: 0.75, ..plain() };
    let ordered = |names| Sampling { order: Stage::list(names).unwrap(), ..settings.clone() };
    assert_probabilities(ordered("nucleus;temp"), [4.0, 16.0, 0.0, 9.0]);
    assert_probabilities(ordered("Temperature, top-p"), [0.0, 16.0, 0.0, 9.0]);
    assert_probabilities(ordered("p"), [2.0, 4.0, 0.0, 3.0]);
    assert_probabilities(settings, [4.0, 16.0, 0.0, 9.0]);
    assert_eq!(Stage::list("e;d;s;k;y;p;m;x;t").unwrap(), Sampling::default().order);
    assert!(Stage::list("top_k;tfs_z").unwrap_err().starts_with("\"tfs_z\" is not a sampler"));
}

#[test]
fn penalties_fall_on_recent_tokens_by_their_counts() {
    let logits = [4.0, -1.0, 3.0, 2.5];
    let history = [2, 0, 0, 1];
    let repeat = Sampling { repeat_penalty: 2.0, repeat_last_n: 3, ..plain() };
    assert_eq!(narrowed(repeat.clone(), &logits, &history).1, [2.0, -2.0, 3.0, 2.5]);
    let all = Sampling { frequency_penalty: 0.25, presence_penalty: 1.0, ..repeat };
    assert_eq!(narrowed(all.clone(), &logits, &history).1, [0.5, -3.25, 3.0, 2.5]);
    let late = Sampling { top_k: 2, repeat_last_n: 4, order: vec![Stage::TopK, Stage::Penalties], ..all };
    assert_eq!(narrowed(late, &logits, &history), (vec![0, 2], vec![0.5, 0.25]));
}

#[test]
fn selections_equal_a_full_sort_with_ties_to_the_lowest_token() {
    let mut random = Random::new(3);
    let mut logit = |_| if random.below(9) == 0 { f32::NEG_INFINITY } else { random.below(300) as f32 / 16.0 };
    let logits: Vec<f32> = (0..5000).map(&mut logit).collect();
    let total: f64 = logits.iter().map(|&logit| f64::from(logit).exp()).sum();
    let probability = |token: &Token| f64::from(logits[*token as usize]).exp() / total;
    let allowed: Vec<Token> = (0..5000).filter(|token| probability(token) > 0.0).collect();
    let entropy: f64 = allowed.iter().map(|token| -probability(token) * probability(token).ln()).sum();
    let best = |cost: &dyn Fn(&Token) -> f64, count: usize, mut mass: f64| {
        let mut tokens = allowed.clone();
        tokens.sort_by(|left, right| cost(left).total_cmp(&cost(right)));
        tokens.truncate(count);
        tokens.retain(|token| (mass > 0.0, mass -= probability(token)).0);
        tokens.sort();
        tokens
    };
    let surprise = |token: &Token| -probability(token).ln();
    for top_k in [1, 40, 777, 4999] {
        assert_eq!(narrowed(Sampling { top_k, ..plain() }, &logits, &[]).0, best(&surprise, top_k, 2.0));
    }
    for mass in [0.01, 0.3, 0.9, 0.99] {
        let nucleus = best(&surprise, 5000, mass.into());
        assert_eq!(narrowed(Sampling { top_p: mass, ..plain() }, &logits, &[]).0, nucleus);
        let typical = best(&|token| (surprise(token) - entropy).abs(), 5000, mass.into());
        assert_eq!(narrowed(Sampling { typical_p: mass, ..plain() }, &logits, &[]).0, typical);
    }
}

fn dry_penalties(settings: Sampling, history: &[Token]) -> Vec<f32> {
    let settings = Sampling { dry_multiplier: 0.5, dry_base: 2.0, ..settings };
    narrowed(settings, &[0.0; PIECES.len()], history).1.iter().map(|logit| -logit).collect()
}

#[test]
fn dry_penalizes_each_token_by_the_longest_repeat_that_it_would_extend() {
    let mut random = Random::new(5);
    for _ in 0..500 {
        let history: Vec<Token> = (0..random.below(60)).map(|_| [0, 0, 0, 0, 1, 1, 2, 5][random.below(8)]).collect();
        let dry_allowed_length = 1 + random.below(3);
        let dry_last_n = random.below(70);
        let recent = &history[history.len().saturating_sub(dry_last_n)..];
        let mut expected = [0.0_f32; PIECES.len()];
        for (place, &next) in recent.iter().enumerate().filter(|&(_, &next)| next != 5) {
            let pairs = recent[..place].iter().rev().zip(recent.iter().rev());
            let length = pairs.take_while(|&(earlier, latest)| earlier == latest && *latest != 5).count();
            if let Some(excess) = length.checked_sub(dry_allowed_length) {
                expected[next as usize] = expected[next as usize].max(0.5 * 2_f32.powi(excess as i32));
            }
        }
        assert_eq!(dry_penalties(Sampling { dry_allowed_length, dry_last_n, ..plain() }, &history), expected);
    }
}

#[test]
fn a_sequence_breaker_may_span_tokens() {
    // "ax->bcd" and then "ax->bc", whose repeat is five tokens long, or two after the arrow.
    let history = [0, 8, 7, 1, 2, 3, 0, 8, 7, 1, 2];
    for (breaker, expected) in [("=>", 4.0), ("", 4.0), ("->", 0.5), ("x", 1.0), (">b", 0.0), ("d", 0.0)] {
        let settings = Sampling { dry_sequence_breakers: vec![breaker.into()], ..plain() };
        assert_eq!(dry_penalties(settings, &history)[3], expected, "{breaker}");
    }
}

#[test]
fn no_penalty_rules_out_the_last_token_that_is_allowed() {
    let mut sampler = sampler(Sampling { dry_multiplier: 1.0, frequency_penalty: f32::MAX, ..Sampling::default() });
    assert_eq!(sampler.sample(&mut [f32::NEG_INFINITY, 1.0], &vec![1; 200_000]), Some(1));
}

fn zipf(exponent: f32) -> Vec<f32> {
    (1..=2000).map(|rank| -exponent * (rank as f32).ln()).collect()
}

#[test]
fn mirostat_starts_by_cutting_at_twice_its_target() {
    let mirostat = |mirostat| Sampling { mirostat, mirostat_tau: 4.0, top_k: 3, ..plain() };
    // Equation 2 of the paper: (0.5 × 2^8 / (1 − 2000^−0.5))^(1 / 1.5) = 25.8.
    assert_eq!(narrowed(mirostat(1), &zipf(1.5), &[]).0, Vec::from_iter(0..25));
    // The weights add up to 2.568, so the surprise passes 8 bits at a rank of (2^8 / 2.568)^(1 / 1.5) = 21.5.
    assert_eq!(narrowed(mirostat(2), &zipf(1.5), &[]).0, Vec::from_iter(0..21));
}

#[test]
fn mirostat_holds_the_mean_surprise_at_its_target() {
    for (mirostat, mirostat_tau) in [(1, 3.0), (1, 5.0), (2, 3.0), (2, 5.0)] {
        let mut sampler = sampler(Sampling { mirostat, mirostat_tau, ..plain() });
        let logits = zipf(1.1);
        let mut total = 0.0;
        for _ in 0..1000 {
            let kept: f32 = sampler.narrow(&mut logits.clone(), &[]).unwrap().logits.iter().map(|x| x.exp()).sum();
            total += (kept / logits[sampler.sample(&mut logits.clone(), &[]).unwrap() as usize].exp()).log2();
        }
        assert!((total / 1000.0 - mirostat_tau).abs() < 0.05, "{mirostat}: {total}");
    }
}

#[test]
fn logits_that_are_not_numbers_give_no_token() {
    for mut logits in [[1.0, f32::NAN], [1.0, f32::INFINITY], [f32::NEG_INFINITY; 2]] {
        assert_eq!(sampler(plain()).sample(&mut logits, &[]), None);
    }
}

#[test]
fn extreme_settings_in_any_order_still_give_an_allowed_token() {
    let mut random = Random::new(7);
    for _ in 0..5000 {
        let order = (0..6).map(|_| order::STAGES[random.below(9)].0).collect();
        let mirostat = [0, 0, 1, 2][random.below(4)];
        let top_k = [0, 1, 3, usize::MAX][random.below(4)];
        let [top_p, min_p, typical_p, xtc_probability, xtc_threshold] =
            [(); 5].map(|()| [0.0, 1e-30, 0.5, 1.0][random.below(4)]);
        let mut size = || [0.0, 1e-38, 1.0, f32::MAX][random.below(4)];
        let settings = Sampling {
            temperature: size(),
            dynatemp_range: size(),
            dynatemp_exponent: size(),
            top_n_sigma: size(),
            repeat_penalty: size().max(f32::MIN_POSITIVE),
            frequency_penalty: -size(),
            presence_penalty: size(),
            dry_multiplier: size(),
            mirostat_tau: size(),
            mirostat_eta: size(),
            logit_bias: vec![(1, size()), (2, -size())],
            ..Sampling { order, mirostat, top_k, top_p, min_p, typical_p, xtc_probability, xtc_threshold, ..plain() }
        };
        let mut sampler = sampler(settings.clone());
        for _ in 0..3 {
            let token = sampler.sample(&mut [f32::NEG_INFINITY, 2.0, -3.0, 2.0, 0.0], &[3, 1, 3, 1, 3]);
            assert!(matches!(token, Some(1..=4)), "{settings:?}");
        }
    }
}

#[test]
fn a_bad_setting_is_named() {
    for (settings, expected) in [
        (Sampling { typical_p: 1.5, ..plain() }, "The typical-p is 1.5, but must be from 0 to 1."),
        (Sampling { dry_base: 0.5, ..plain() }, "The DRY base is 0.5, but must be 1 or more."),
        (Sampling { mirostat: 3, ..plain() }, "The Mirostat version is 3, but must be 0, 1 or 2."),
        (Sampling { logit_bias: vec![(1, f32::NAN)], ..plain() }, "The logit bias is NaN, but must be a number."),
    ] {
        assert_eq!(settings.check().unwrap_err().to_string(), expected);
    }
}

#[test]
fn a_models_sound_recommendations_replace_the_defaults() {
    let mut metadata = Metadata::default();
    metadata.set("general.sampling.temp", 0.6_f32);
    metadata.set("general.sampling.top_k", 20);
    metadata.set("general.sampling.penalty_last_n", -1);
    metadata.set("general.sampling.sequence", "top_k;temperature");
    metadata.set("general.sampling.top_p", 95.0_f32);
    metadata.set("general.sampling.min_p", "low");
    let order = vec![Stage::TopK, Stage::Temperature];
    let expected = Sampling { temperature: 0.6, top_k: 20, repeat_last_n: usize::MAX, order, ..Sampling::default() };
    assert_eq!(Sampling::recommended(&metadata), expected);
}
