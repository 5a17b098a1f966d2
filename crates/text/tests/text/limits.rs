//! The memory and time that a chat template may take.

use std::sync::LazyLock;

use ingle_text::{ChatTemplate, Error, Message, Tokenizer};

use crate::fixture::tokenizer;

static TOKENIZER: LazyLock<Tokenizer> = LazyLock::new(|| tokenizer("llama-bpe"));

fn render(source: &str, messages: &[Message]) -> Result<String, Error> {
    Ok(TOKENIZER.decode(&ChatTemplate::new(source)?.encode(&TOKENIZER, messages)?))
}

/// Sets `ns.x` to `step` so many times, from `start`.
fn repeated(start: &str, times: usize, step: &str) -> String {
    format!(
        "{{% set ns = namespace(x={start}) %}}{{% for i in range({times}) %}}{{% set ns.x = {step} %}}{{% endfor %}}"
    )
}

#[test]
fn every_way_to_make_much_data_meets_the_limit() {
    let with_big = |rest: &str| format!("{{% set big = 'a ' * 500000 %}}{rest}");
    let variables = String::from_iter((0..99).map(|index| format!("{{% set v{index} = big ~ {index} %}}")));
    let attributes = String::from_iter((0..99).map(|index| format!("{{% set ns.v{index} = big %}}")));
    for source in [
        repeated("'a'", 60, "ns.x ~ ns.x"),
        repeated("'a'", 60, "ns.x + ns.x"),
        repeated("'a'", 60, "ns.x * 2"),
        repeated("'a'", 60, "[ns.x, ns.x] | join"),
        repeated("'a'", 60, "ns.x | replace('a', 'aaaaaaaa')"),
        repeated("['a' * 999]", 60, "ns.x + ns.x"),
        repeated("'a' * 999", 60, "[ns.x, ns.x]"),
        repeated("'a' * 999", 60, "{'a': ns.x, 'b': ns.x}"),
        repeated("'a' * 999", 60, "dict(a=ns.x, b=ns.x)"),
        repeated("['a' * 999]", 60, "ns.x | chain(ns.x)"),
        "{% macro twice(x) %}{{ x }}{{ x }}{% endmacro %}".to_owned() + &repeated("'a'", 60, "twice(ns.x)"),
        "{{ ''.join(['a' * 999] * 99999999) }}".into(),
        "{{ '{:>4000000000}'.format(1) }}".into(),
        "{{ '%99999999d' | format(1) }}".into(),
        "{{ [1] | batch(999999999, 0) }}".into(),
        with_big("{{ big.replace('a', big) }}"),
        with_big("{{ big.split() | length }}"),
        with_big("{{ big | list | length }}"),
        with_big("{{ big.strip(big) }}"),
        with_big("{{ range(999) | join(big) }}"),
        with_big("{{ ('{0}' * 999).format(big) }}"),
        with_big("{{ ('a\\n' * 999) | indent(width=999999) }}"),
        with_big("{{ (['a'] * 999) | map('replace', 'a', big) | length }}"),
        with_big("{% set x %}{% for _ in range(999) %}{{ big }}{% endfor %}{% endset %}"),
        with_big("{% macro f(x) %}{{ f(x ~ 'a') }}{% endmacro %}{{ f(big) }}"),
        with_big("{% block b %}{% for _ in range(999) %}{{ big }}{% endfor %}{% endblock %}"),
        with_big(&variables),
        with_big(&format!("{{% set ns = namespace() %}}{attributes}")),
    ] {
        let message = render(&source, &[]).unwrap_err().to_string();
        assert!(message.contains("limit of 8 MiB of data"), "{source}: {message}");
    }
}

#[test]
fn what_would_overflow_the_stack_or_never_end_is_an_error() {
    let compares = "{% set a = 'a' * 3000000 %}{% set b = 'a' * 3000000 %}
        {% for _ in range(99999) %}{% for _ in range(99999) %}{% if a == b %}{% endif %}{% endfor %}{% endfor %}";
    for (source, mention) in [
        (repeated("1", 99999, "[ns.x]").as_str(), "deeper than the limit of 256"),
        ("{% set ns = namespace() %}{% set ns.x = ns %}{{ ns }}", "namespace inside"),
        ("{% include 'template' %}", "template"),
        (compares, "limit of 1 s"),
    ] {
        let message = render(source, &[]).unwrap_err().to_string();
        assert!(message.contains(mention), "{source}: {message}");
    }
}

#[test]
fn a_long_conversation_may_be_gathered_piece_by_piece() {
    let messages = vec![Message::new("user", "word ".repeat(200)); 1000];
    // This makes 500 MB in all, and keeps one.
    let source = "{% set ns = namespace(text='', seen=[]) %}
        {%- for message in messages %}
            {%- set ns.text = ns.text + message.content %}{% set ns.seen = ns.seen + [message.role] %}
        {%- endfor %}{{ ns.text | length }} {{ ns.seen | length }} {{ ns.text.split() | length }}";
    assert!(render(source, &messages).unwrap().ends_with("1000000 1000 200000"));
}

#[test]
fn guards_leave_jumps_where_they_lead() {
    let source = "{% macro f(n, end='!') %}{{ n }}{{ f(n - 1) if n else end }}{{ caller() if caller }}{% endmacro %}
        {%- for x in [[1, [2]], 3, 4, 5] if x != 4 recursive %}
            {%- if x is iterable %}({{ loop(x) }}){% elif x == 5 %}{% break %}{% else %}{{ x and x ~ '' or 0 }}{% endif %}
        {%- else %}none{% endfor %}{% call f(2) %}?{% endcall %}";
    assert!(render(source, &[]).unwrap().ends_with("(1(2))3210!?"));
}
