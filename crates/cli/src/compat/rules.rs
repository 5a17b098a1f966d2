//! What becomes of the flags of llama.cpp and whisper.cpp that a command does not have itself.

use Policy::{ExpandsTo, Field, Ignored, Refused, Runs, Sets, TextOf, WordsOf};

/// What is done with a flag of llama.cpp or whisper.cpp.
#[derive(Clone, Copy)]
pub enum Policy {
    /// The flag is ignored, since it changes no result, for this reason.
    Ignored(&'static str),
    /// The flag is refused, since ignoring it would change the result. This is the advice.
    Refused(&'static str),
    /// The flag stands for these flags, the last of which gets its value.
    ExpandsTo(&'static str),
    /// The flag names a file, whose text this flag gets.
    TextOf(&'static str),
    /// The flag names a file, and this flag gets each word in it.
    WordsOf(&'static str),
    /// The flag gives a default to the field of that name in the server's audio forms.
    Field,
    /// The flag sets this variable.
    Sets(&'static str),
    /// The flag runs this command instead.
    Runs(&'static str),
}

/// A rule's scopes, its policy, and the flags that it covers. The first rule that fits counts.
///
/// A rule applies under the tools that it names, even to a flag that the command has, and in the commands that it
/// names.
///
/// Commas join a flag's spellings, with its name last. Then `=` says that it takes a value, `==` two, and `=?` perhaps
/// an `on` or `off`. Values after the `=`, with `|` between them, are those at which a refused flag changes nothing.
pub type Rule = (&'static str, Policy, &'static str);

/// The commands whose counterparts share llama.cpp's common flags.
const COMMON: &str = "chat complete serve embed perplexity imatrix trace bench";
const SPEECH: &str = "transcribe whisper-server";

const TUNING: Policy = Ignored("it only tunes speed or memory");
const LOGGING: Policy = Ignored("it only changes logs and the terminal");
const NEEDLESS: Policy = Ignored("it has nothing to change here");

#[rustfmt::skip]
pub const RULES: &[Rule] = &[
    // whisper.cpp
    ("whisper-cli whisper-server", TUNING, "-dev,--device="),
    ("whisper-server", ExpandsTo("--device=cpu"), "-ng,--no-gpu"),
    ("whisper-server", ExpandsTo("--speech-default=temperature_inc=0"), "-nf,--no-fallback"),
    ("whisper-server", Field, "-l,--language= -tr,--translate -dl,--detect-language --prompt= --carry-initial-prompt
        -ot,--offset-t= -on,--offset-n= -d,--duration= -mc,--max-context= -ml,--max-len= -bo,--best-of=
        -bs,--beam-size= -et,--entropy-thold= -lpt,--logprob-thold= -nth,--no-speech-thold= -sns,--suppress-nst"),
    ("whisper-server", LOGGING, "-pr,--print-realtime -pp,--print-progress"),
    ("whisper-server", NEEDLESS, "--convert --tmp-dir= -nt,--no-timestamps -nlp,--no-language-probabilities"),
    ("whisper-server", Refused("The routes and the page are fixed; a proxy can change them"),
        "--public= --request-path=| --inference-path=/inference|/v1/audio/transcriptions"),
    (SPEECH, TUNING, "-p,--processors= -ac,--audio-ctx= -fa,--flash-attn -nfa,--no-flash-attn -oved,--ov-e-device="),
    (SPEECH, LOGGING, "-debug,--debug-mode -pc,--print-colors --print-confidence"),
    (SPEECH, NEEDLESS, "-sow,--split-on-word -wt,--word-thold= -dtw,--dtw= -fp,--font-path= --grammar-rule=
        --grammar-penalty= -vm,--vad-model= -vt,--vad-threshold= -vspd,--vad-min-speech-duration-ms=
        -vsd,--vad-min-silence-duration-ms= -vmsd,--vad-max-speech-duration-s= -vp,--vad-speech-pad-ms=
        -vo,--vad-samples-overlap="),
    (SPEECH, Refused("Speakers are not told apart"), "-di,--diarize -tdrz,--tinydiarize"),
    (SPEECH, Refused("Silence is skipped without a model for it, so leave this out"), "--vad"),
    (SPEECH, Refused("A transcript cannot be constrained"), "--grammar=| --suppress-regex=|"),
    (SPEECH, Refused("-ojf has each token with its time and probability"),
        "-owts,--output-words -ps,--print-special -ls,--log-score"),

    // llama-bench, whose switches take lists of 0 and 1
    ("bench", TUNING, "-fa,--flash-attn= -nkvo,--no-kv-offload= -mmp,--mmap= -dio,--direct-io= -nopo,--no-op-offload=
        --no-host= --delay="),
    ("bench", LOGGING, "--progress"),
    ("bench", Refused("Only generation is timed"), "-embd,--embeddings=0"),
    ("bench", Refused("Results go to stdout, in the format of -o"), "-oe,--output-err=none"),

    // Files
    ("tokenize", LOGGING, "--log-disable"),
    ("llama-gguf-split", ExpandsTo(""), "--split --merge"),
    ("split merge", Refused("Shards are always written, and all have tensors"), "--no-tensor-first-split --dry-run"),
    ("quantize", WordsOf("--tensor-type"), "--tensor-type-file="),
    ("quantize", Refused("An importance matrix is used whole"), "--include-weights= --exclude-weights="),
    ("quantize", Refused("Layers cannot be removed"), "--prune-layers="),
    ("quantize", Refused("Cut the result with `ingle gguf split`"), "--keep-split"),
    ("quantize", Refused("Change the result with `ingle gguf set`"), "--override-kv="),

    // Measuring
    ("imatrix", NEEDLESS, "-ofreq,--output-frequency= --ppl --no-ppl"),
    ("imatrix", Refused("One GGUF file is written, from the whole text"),
        "--output-format=gguf --save-frequency=0 --chunk,--from-chunk=0 --show-statistics"),
    ("perplexity", NEEDLESS, "--hellaswag-tasks= --winogrande-tasks= --multiple-choice-tasks="),
    ("perplexity", Refused("Only perplexity and KL divergence are measured, on chunks that do not overlap"),
        "--hellaswag --winogrande --multiple-choice --ppl-stride=0 --ppl-output-type=0"),
    ("perplexity imatrix", Refused("The text is the file of -f, as it is"),
        "-p,--prompt= -bf,--binary-file= -e,--escape"),
    ("perplexity imatrix trace", Refused("Of the measuring commands, only perplexity takes an adapter, with --lora"),
        "--lora= --lora-scaled="),
    ("trace", Refused("A trace caches in f16"), "-ctk,--cache-type-k=f16 -ctv,--cache-type-v=f16"),
    ("trace", TUNING, "-c,--ctx-size= -b,--batch-size= -ub,--ubatch-size="),
    ("embed", NEEDLESS, "--embedding,--embeddings"),
    ("embed", Refused("The model's file says how it attends"), "--attention="),

    // The server
    ("serve", ExpandsTo("--stop"), "-r,--reverse-prompt="),
    ("serve", ExpandsTo("--hf-repo=ggml-org/Qwen2.5-Coder-1.5B-Q8_0-GGUF --port=8012"), "--fim-qwen-1.5b-default"),
    ("serve", ExpandsTo("--hf-repo=ggml-org/Qwen2.5-Coder-3B-Q8_0-GGUF --port=8012"), "--fim-qwen-3b-default"),
    ("serve", ExpandsTo("--hf-repo=ggml-org/Qwen2.5-Coder-7B-Q8_0-GGUF --port=8012"), "--fim-qwen-7b-default"),
    ("serve", TUNING, "-cb,--cont-batching -nocb,--no-cont-batching
        --cache-idle-slots --no-cache-idle-slots --cache-reuse= --threads-http=
        -sps,--slot-prompt-similarity= -to,--timeout= --reuse-port -lcs,--lookup-cache-static=
        -lcd,--lookup-cache-dynamic="),
    ("serve", Ignored("that route is always served"), "--embedding,--embeddings --rerank,--reranking --props"),
    ("serve", NEEDLESS, "--tags= --no-webui-mcp-proxy,--no-ui-mcp-proxy
        --tts-use-guide-tokens --webui-config,--ui-config= --webui-config-file,--ui-config-file="),
    ("serve", Refused("Put a proxy with TLS before the server"), "--ssl-key-file= --ssl-cert-file="),
    ("serve", Refused("The routes and the page are fixed; a proxy can change them"), "--path=| --api-prefix=|"),
    ("serve", Refused("No request reads or writes a path, runs a program or calls another server"),
        "--slot-save-path= --media-path= --tools= --webui-mcp-proxy,--ui-mcp-proxy"),
    ("serve", Refused("A request can ask for this itself"), "--embd-normalize=2"),
    ("serve", Refused("A reply ends when the context is full"), "--context-shift"),
    ("serve", Refused("Adapters are applied from the start"), "--lora-init-without-apply"),
    ("serve", Refused("The prefix always comes before the suffix"), "--spm-infill"),

    // Chat and completion
    ("llama-cli llama-completion llama-mtmd-cli", TextOf("--prompt"), "-f,--file="),
    ("chat complete embed trace", TextOf("--prompt"), "-bf,--binary-file="),
    ("chat", ExpandsTo("--stop"), "-r,--reverse-prompt="),
    ("chat", NEEDLESS, "-i,--interactive -if,--interactive-first --display-prompt --no-display-prompt"),
    ("chat complete", Refused("Only `ingle transcribe` takes a recording"), "--audio="),
    ("complete", ExpandsTo("--interactive-first"), "-cnv,--conversation"),
    ("complete", Refused("Images need a chat"), "--image="),
    ("complete", NEEDLESS, "-st,--single-turn -sys,--system-prompt= -sysf,--system-prompt-file= --chat-template=
        --chat-template-file= --chat-template-kwargs= -rea,--reasoning= --reasoning-budget= -mm,--mmproj=
        --no-mmproj,--no-mmproj-auto --image-max-tokens= --reasoning-format="),
    ("chat serve", ExpandsTo("--no-mmproj"), "--no-mmproj-auto"),
    ("chat complete serve", ExpandsTo("--model-draft"), "-hfrd,--spec-draft-hf="),
    ("chat complete serve", Refused("That sampler is not implemented"), "--adaptive-target=-1 --tfs=1"),
    ("chat complete serve", Refused("A control token has no text, but --logprobs lists it"), "-sp,--special"),
    ("chat complete serve", Refused("Calls of tools are always parsed; for thinking, see --reasoning-format"),
        "--skip-chat-parsing"),
    ("chat complete serve", Refused("Only the most tokens for an image can be set"), "--image-min-tokens=-1|0"),
    ("embed perplexity imatrix trace", Ignored("nothing is generated"), "-n,--predict,--n-predict= -s,--seed=
        --samplers= --sampler-seq,--sampling-seq= --ignore-eos --temp,--temperature= --top-k= --top-p= --min-p=
        --top-nsigma,--top-n-sigma= --xtc-probability= --xtc-threshold= --typical,--typical-p= --repeat-last-n=
        --repeat-penalty= --presence-penalty= --frequency-penalty= --dry-multiplier= --dry-base= --dry-allowed-length=
        --dry-penalty-last-n= --dry-sequence-breaker= --adaptive-target= --dynatemp-range= --dynatemp-exp= --mirostat=
        --mirostat-lr= --mirostat-ent= -l,--logit-bias= --grammar= --grammar-file= -j,--json-schema=
        -jf,--json-schema-file= --context-shift"),

    // All that run a language model
    (COMMON, ExpandsTo("--help"), "--usage"),
    (COMMON, ExpandsTo("--verbose"), "--log-verbose"),
    (COMMON, ExpandsTo(""), "-hff,--hf-file="),
    (COMMON, Sets("HF_TOKEN"), "-hft,--hf-token="),
    (COMMON, Sets("HF_HUB_OFFLINE"), "--offline"),
    (COMMON, Runs("devices"), "--list-devices"),
    (COMMON, Runs("list"), "-cl,--cache-list"),
    (COMMON, TUNING, "-tb,--threads-batch= -C,--cpu-mask= -Cr,--cpu-range= --cpu-strict= --prio= --poll=
        -Cb,--cpu-mask-batch= -Crb,--cpu-range-batch= --cpu-strict-batch= --prio-batch= --poll-batch= --numa=
        -fa,--flash-attn=? --swa-full -kvo,--kv-offload -nkvo,--no-kv-offload --repack -nr,--no-repack --no-host
        -dt,--defrag-thold= --mlock --mmap --no-mmap -dio,--direct-io -ndio,--no-direct-io
        -sm,--split-mode= -mg,--main-gpu= -fit,--fit=? -fitt,--fit-target= -fitc,--fit-ctx= --op-offload --no-op-offload
        --warmup --no-warmup -np,--parallel= -bs,--backend-sampling -ctxcp,--swa-checkpoints,--ctx-checkpoints=
        -cpent,--checkpoint-every-n-tokens= -cram,--cache-ram= --mmproj-offload --no-mmproj-offload -kvu,--kv-unified
        -no-kvu,--no-kv-unified"),
    (COMMON, Ignored("it only tunes speculation, which never changes the text"), "--spec-default
        -td,--threads-draft,--spec-draft-threads= -tbd,--threads-batch-draft,--spec-draft-threads-batch=
        -Cd,--cpu-mask-draft,--spec-draft-cpu-mask= -Crd,--cpu-range-draft,--spec-draft-cpu-range=
        --cpu-strict-draft,--spec-draft-cpu-strict= --prio-draft,--spec-draft-prio= --poll-draft,--spec-draft-poll=
        -Cbd,--cpu-mask-batch-draft,--spec-draft-cpu-mask-batch= --cpu-strict-batch-draft,--spec-draft-cpu-strict-batch=
        --prio-batch-draft,--spec-draft-prio-batch= --poll-batch-draft,--spec-draft-poll-batch=
        -otd,--override-tensor-draft,--spec-draft-override-tensor= -cmoed,--cpu-moe-draft,--spec-draft-cpu-moe
        -ncmoed,--n-cpu-moe-draft,--spec-draft-ncmoe,--spec-draft-n-cpu-moe= -devd,--device-draft,--spec-draft-device=
        -ngld,--gpu-layers-draft,--n-gpu-layers-draft,--spec-draft-ngl= -ctkd,--cache-type-k-draft,--spec-draft-type-k=
        -ctvd,--cache-type-v-draft,--spec-draft-type-v= -cd,--ctx-size-draft= --draft-p-split,--spec-draft-p-split=
        --draft-p-min,--spec-draft-p-min= --spec-ngram-mod-n-min= --spec-ngram-mod-n-max= --spec-ngram-mod-n-match=
        --spec-ngram-size-n= --spec-ngram-size-m= --spec-ngram-min-hits= --spec-ngram-simple-size-n=
        --spec-ngram-simple-size-m= --spec-ngram-simple-min-hits= --spec-ngram-map-k-size-n= --spec-ngram-map-k-size-m=
        --spec-ngram-map-k-min-hits= --spec-ngram-map-k4v-size-n= --spec-ngram-map-k4v-size-m=
        --spec-ngram-map-k4v-min-hits="),
    (COMMON, LOGGING, "--log-disable --log-file= --log-colors=? --log-prefix --no-log-prefix --log-timestamps
        --no-log-timestamps --log-format= -lv,--verbosity,--log-verbosity= --perf --no-perf --verbose-prompt
        -co,--color=? --simple-io --show-timings --no-show-timings -ptc,--print-token-count="),
    (COMMON, NEEDLESS, "--jinja --no-jinja --mmproj-auto --no-skip-chat-parsing --reasoning-budget-message=
        --adaptive-decay= -gaw,--grp-attn-w= --control-vector-layer-range== --keep= --no-context-shift -e,--escape
        --no-escape"),
    (COMMON, Ignored("`ingle gguf check` does that"), "--check-tensors"),
    (COMMON, Refused("Stretch the context with --rope-scaling and --rope-scale"), "-gan,--grp-attn-n=1"),
    (COMMON, Refused("Control vectors are not implemented"), "--control-vector= --control-vector-scaled="),
    (COMMON, Refused("Name a file, or a Hugging Face repo with -hf"), "-mu,--model-url= -dr,--docker-repo=
        -mmu,--mmproj-url= --embd-gemma-default --fim-qwen-7b-spec --fim-qwen-14b-spec --fim-qwen-30b-default
        --gpt-oss-20b-default --gpt-oss-120b-default --vision-gemma-4b-default --vision-gemma-12b-default"),
    (COMMON, Refused("Speech cannot be generated"), "-mv,--model-vocoder= -hfv,-hfrv,--hf-repo-v= -hffv,--hf-file-v="),
    (COMMON, Refused("See `ingle completions`, and the licence that came with ingle"), "--completion-bash --license"),
];
