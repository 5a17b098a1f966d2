//! Counts the work done, for Prometheus. The names are llama-server's for dashboards, and vLLM's for routers.

use std::{sync::atomic::AtomicU64, time::Duration};

use ingle::{Activity, Usage, memory::Budget};
use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::{ConstGauge, Gauge},
    },
    registry::Registry,
};

use crate::Models;

type Seconds = Counter<f64, AtomicU64>;

#[derive(Default)]
pub struct Metrics {
    /// Requests that found the queue full.
    pub refused: Counter,
    computed: Counter,
    reused: Counter,
    generated: Counter,
    prompt_time: Seconds,
    generation_time: Seconds,
    /// Transcriptions that are running.
    pub transcribing: Gauge,
    audio_time: Seconds,
    transcription_time: Seconds,
}

impl Metrics {
    /// Counts a reply that has ended.
    pub fn record(&self, usage: Usage) {
        // One that was cancelled during its prompt has no figures.
        if !usage.prompt_time.is_zero() {
            self.computed.inc_by((usage.prompt_tokens - usage.reused_tokens) as u64);
            self.reused.inc_by(usage.reused_tokens as u64);
            self.generated.inc_by(usage.generated_tokens as u64);
            self.prompt_time.inc_by(usage.prompt_time.as_secs_f64());
            self.generation_time.inc_by(usage.generation_time.as_secs_f64());
        }
    }

    /// Counts a transcription that has ended, after `seconds` of its recording.
    pub fn record_speech(&self, seconds: f64, time: Duration) {
        self.audio_time.inc_by(seconds);
        self.transcription_time.inc_by(time.as_secs_f64());
    }

    /// The OpenMetrics text.
    pub fn encode(&self, all: &Models) -> String {
        let models = all.loaded();
        let speech_models = all.loaded_speech().len();
        let mut root = Registry::default();
        let ours = root.sub_registry_with_prefix("ingle");
        ours.register("prompt_tokens_cached", "Prompt tokens that were found in the cache", self.reused.clone());
        ours.register("requests_refused", "Requests that found the queue full", self.refused.clone());
        ours.register("models_loaded", "Models in memory", ConstGauge::new((models.len() + speech_models) as i64));
        let budget = Budget::host();
        ours.register("memory_budget_bytes", "The budget of host memory", ConstGauge::new(budget.total() as i64));
        ours.register("memory_cached_bytes", "The part of it in KV caches", ConstGauge::new(budget.cached() as i64));
        ours.register("transcriptions_processing", "Transcriptions that are running", self.transcribing.clone());
        ours.register("audio_seconds", "Audio that was transcribed", self.audio_time.clone());
        ours.register("transcription_seconds", "Time spent on that", self.transcription_time.clone());

        root.register("llamacpp:prompt_tokens", "Prompt tokens that were computed", self.computed.clone());
        root.register("llamacpp:prompt_seconds", "Time from requests to first tokens", self.prompt_time.clone());
        root.register("llamacpp:tokens_predicted", "Tokens that were generated", self.generated.clone());
        root.register("llamacpp:tokens_predicted_seconds", "Time spent on those", self.generation_time.clone());
        let rate =
            |tokens: &Counter, time: &Seconds| if time.get() > 0.0 { tokens.get() as f64 / time.get() } else { 0.0 };
        let activities = Vec::from_iter(models.iter().map(|served| served.model.activity()));
        let total = |count: fn(&Activity) -> usize| activities.iter().map(count).sum::<usize>() as f64;
        let running = total(|model| model.running.len());
        let waiting = total(|model| model.waiting);
        let pages: usize = models.iter().map(|served| served.token_capacity.div_ceil(Activity::PAGE_TOKENS)).sum();
        let in_use = (total(|model| model.pages_in_use) / pages.max(1) as f64).min(1.0);
        let gauges = [
            ("llamacpp:prompt_tokens_seconds", "Mean speed of a prompt", rate(&self.computed, &self.prompt_time)),
            (
                "llamacpp:predicted_tokens_seconds",
                "Mean speed of a reply",
                rate(&self.generated, &self.generation_time),
            ),
            ("llamacpp:requests_processing", "Replies that are running", running),
            ("llamacpp:requests_deferred", "Replies that wait their turn", waiting),
            ("vllm:num_requests_running", "Replies that are running", running),
            ("vllm:num_requests_waiting", "Replies that wait their turn", waiting),
            (
                "vllm:kv_cache_usage_perc",
                "The fraction of KV cache pages that running replies hold, from 0 to 1",
                in_use,
            ),
        ];
        for (name, help, value) in gauges {
            root.register(name, help, ConstGauge::new(value));
        }
        let cache = Family::<_, Gauge>::default();
        cache.get_or_create(&[("block_size", Activity::PAGE_TOKENS), ("num_gpu_blocks", pages)]).set(1);
        root.register("vllm:cache_config_info", "Tokens in a page, and pages in all", cache);
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &root).expect("a string takes any text");
        text
    }
}
