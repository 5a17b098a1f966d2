// Bad input gives a status and a message that names it.

#include "checks.h"

static ingle_model *model;
static ingle_tokenizer *tokenizer;
static ingle_transcriber *transcriber;
static ingle_conversation *conversation;
static ingle_stream *stream;

// Calls every function that takes a handle with this one.
static void refused_everywhere(void *handle, ingle_status status) {
    const ingle_event *event;
    ingle_tokenizer *no_tokenizer;
    uint32_t *tokens;
    char *text;
    size_t size;
    CHECK(ingle_model_facts(handle, &text) == status && !text);
    CHECK(ingle_model_tokenizer(handle, &no_tokenizer) == status && !no_tokenizer);
    CHECK(ingle_chat(handle, conversation, NULL, &stream) == status && !stream);
    CHECK(ingle_complete(handle, "a", -1, NULL, &stream) == status);
    CHECK(ingle_complete_tokens(handle, NULL, 0, NULL, &stream) == status);
    CHECK(ingle_embed(handle, NULL, NULL, 0, NULL, &stream) == status);
    CHECK(ingle_rerank(handle, "a", -1, NULL, NULL, 0, NULL, &stream) == status);
    CHECK(ingle_tokenizer_facts(handle, &text) == status);
    CHECK(ingle_tokenizer_encode(handle, "a", -1, NULL, &tokens, &size) == status && !tokens && !size);
    CHECK(ingle_tokenizer_decode(handle, NULL, 0, NULL, &text, &size) == status);
    CHECK(ingle_tokenizer_piece(handle, 0, &text, &size) == status);
    CHECK(ingle_transcribe(handle, "a.wav", NULL, &stream) == status);
    CHECK(ingle_transcribe_bytes(handle, "a", 1, NULL, &stream) == status);
    CHECK(ingle_transcribe_samples(handle, NULL, 0, 16000, NULL, &stream) == status);
    CHECK(ingle_stream_next(handle, 0, &event) == status && !event);
    CHECK(ingle_stream_cancel(handle) == status);
    ingle_status closing = handle ? status : INGLE_OK;
    CHECK(ingle_model_close(handle) == closing && ingle_tokenizer_close(handle) == closing);
    CHECK(ingle_transcriber_close(handle) == closing && ingle_stream_close(handle) == closing);

    void *no_conversation = handle == conversation ? (void *)model : handle;
    CHECK(ingle_chat(model, no_conversation, NULL, &stream) == status);
    CHECK(ingle_conversation_add(no_conversation, "user", "a", -1, NULL) == status);
    CHECK(ingle_conversation_add_image(no_conversation, "a", 1) == status);
    CHECK(ingle_conversation_close(no_conversation) == closing);
}

static void null_closed_and_mistaken_handles_are_refused(void) {
    ingle_model *closed = load("greeter.gguf");
    OK(ingle_model_close(closed));
    refused_everywhere(NULL, INGLE_ERROR_NULL);
    refused_everywhere(closed, INGLE_ERROR_CLOSED);
    refused_everywhere(&closed, INGLE_ERROR_CLOSED);
    refused_everywhere(conversation, INGLE_ERROR_TYPE);
    FAILS(ingle_model_close((ingle_model *)tokenizer), INGLE_ERROR_TYPE, "not an ingle_model");

    char *text;
    OK(ingle_quote("", -1, &text));
    OK(ingle_free(text));
    FAILS(ingle_free(text), INGLE_ERROR_CLOSED, "already free");
}

static void null_pointers_are_named(void) {
    ingle_model *none = model;
    char *text;
    size_t size;
    FAILS(ingle_model_load(NULL, NULL, &none), INGLE_ERROR_NULL, "\"name\"");
    CHECK(!none);
    FAILS(ingle_model_load("greeter.gguf", NULL, NULL), INGLE_ERROR_NULL, "\"model\"");
    FAILS(ingle_complete(model, NULL, 0, NULL, &stream), INGLE_ERROR_NULL, "\"prompt\"");
    FAILS(ingle_complete(model, "a", -1, NULL, NULL), INGLE_ERROR_NULL, "\"stream\"");
    FAILS(ingle_complete_tokens(model, NULL, 1, NULL, &stream), INGLE_ERROR_NULL, "\"tokens\"");
    FAILS(ingle_embed(model, (const char *[]){"a", NULL}, NULL, 2, NULL, &stream), INGLE_ERROR_NULL, "\"texts[1]\"");
    FAILS(ingle_conversation_add(conversation, NULL, "a", -1, NULL), INGLE_ERROR_NULL, "\"role\"");
    FAILS(ingle_tokenizer_encode(tokenizer, "a", -1, NULL, NULL, &size), INGLE_ERROR_NULL, "\"tokens\"");
    FAILS(ingle_tokenizer_decode(tokenizer, NULL, 0, NULL, &text, NULL), INGLE_ERROR_NULL, "\"length\"");
    FAILS(ingle_transcribe_samples(transcriber, NULL, 1, 16000, NULL, &stream), INGLE_ERROR_NULL, "\"samples\"");
    FAILS(ingle_quantize("greeter.gguf", NULL, "Q8_0", NULL, &stream), INGLE_ERROR_NULL, "\"output\"");
    FAILS(ingle_stream_next(NULL, 0, NULL), INGLE_ERROR_NULL, "\"event\"");
}

static void invalid_text_is_refused_with_its_place(void) {
    FAILS(ingle_complete(model, "ab\xff", -1, NULL, &stream), INGLE_ERROR_TEXT, "\"prompt\" is not UTF-8 at byte 2");
    FAILS(ingle_complete(model, "é", 1, NULL, &stream), INGLE_ERROR_TEXT, "byte 0");
    FAILS(ingle_complete(model, "a", -2, NULL, &stream), INGLE_ERROR_INPUT, "length of -2");
    FAILS(ingle_complete(model, "a", -1, "{\"stop\": \"\xff\"}", &stream), INGLE_ERROR_TEXT, "\"options\"");
    FAILS(ingle_complete(model, "a", -1, "{seed: 1}", &stream), INGLE_ERROR_TEXT, "not JSON");
    FAILS(ingle_conversation_add(conversation, "user", "\xc0\x80", -1, NULL), INGLE_ERROR_TEXT, "\"content\"");
}

static void each_kind_of_error_has_its_status(void) {
    ingle_model *none;
    char *text, prompt[600];
    size_t size;
    memset(prompt, 'a', sizeof prompt);
    FAILS(ingle_complete(model, "a", -1, "[]", &stream), INGLE_ERROR_TYPE, "\"options\" is a list");
    FAILS(ingle_complete(model, "a", -1, "{\"stop\": [1]}", &stream), INGLE_ERROR_TYPE, "\"stop[0]\" is 1");
    FAILS(ingle_complete(model, "a", -1, "{\"temp\": 1}", &stream), INGLE_ERROR_UNKNOWN_OPTION, "\"temp\"");
    FAILS(ingle_complete(model, "a", -1, "{\"beams\": -1}", &stream), INGLE_ERROR_SETTING, "\"beams\" is -1");
    FAILS(ingle_complete(model, "a", -1, "{\"grammar\": \"root ::= b\"}", &stream), INGLE_ERROR_CONSTRAINT, "b");
    FAILS(ingle_complete(model, prompt, sizeof prompt, NULL, &stream), INGLE_ERROR_TOO_LONG, "600");
    FAILS(ingle_tokenizer_decode(tokenizer, NULL, 0, "{\"a\": 1}", &text, &size), INGLE_ERROR_UNKNOWN_OPTION, "\"a\"");
    FAILS(ingle_tokenizer_piece(tokenizer, 260, &text, &size), INGLE_ERROR_INPUT, "260");
    FAILS(ingle_conversation_add(conversation, "user", "a", -1, "1"), INGLE_ERROR_TYPE, "\"fields\"");
    FAILS(ingle_conversation_add_image(conversation, "a", 1), INGLE_ERROR_INPUT, "Add a message");
    FAILS(ingle_transcribe_bytes(transcriber, prompt, sizeof prompt, NULL, &stream), INGLE_ERROR_INPUT, "recording");
    FAILS(ingle_transcribe(transcriber, "gone.wav", NULL, &stream), INGLE_ERROR_NOT_FOUND, "gone.wav");
    FAILS(ingle_model_load("gone.gguf", NULL, &none), INGLE_ERROR_NOT_FOUND, "gone.gguf");
    FAILS(ingle_model_load("image.bmp", NULL, &none), INGLE_ERROR_OTHER, "image.bmp");
}

static void an_error_in_the_work_ends_its_stream(void) {
    const ingle_event *event;
    OK(ingle_quantize("greeter.gguf", "never.gguf", "Q9", NULL, &stream));
    FAILS(ingle_stream_next(stream, -1, &event), INGLE_ERROR_SETTING, "Q9");
    CHECK(ingle_stream_next(stream, -1, &event) == INGLE_DONE);
    OK(ingle_stream_close(stream));
}

void test_bad_input(void) {
    model = load("greeter.gguf");
    OK(ingle_model_tokenizer(model, &tokenizer));
    OK(ingle_transcriber_load("short-whisper.gguf", "{\"threads\": 1}", &transcriber));
    OK(ingle_conversation_new(NULL, &conversation));
    null_closed_and_mistaken_handles_are_refused();
    null_pointers_are_named();
    invalid_text_is_refused_with_its_place();
    each_kind_of_error_has_its_status();
    an_error_in_the_work_ends_its_stream();
    OK(ingle_model_close(model));
    OK(ingle_tokenizer_close(tokenizer));
    OK(ingle_transcriber_close(transcriber));
    OK(ingle_conversation_close(conversation));
}
