// Each job gives what the tiny models are built to give.

#include "checks.h"

static void ends_with(ingle_stream *stream, const char *text, const char *reason) {
    const ingle_event *end = await(stream, INGLE_EVENT_END);
    SAME(end->text, text);
    SAME(end->reason, reason);
    OK(ingle_stream_close(stream));
}

static void a_chat_and_a_completion_give_the_models_words(void) {
    ingle_model *model = load("greeter.gguf");
    ingle_conversation *conversation;
    ingle_stream *reply;
    OK(ingle_conversation_new("[{\"role\": \"system\", \"content\": \"ab\"}]", &conversation));
    OK(ingle_conversation_add(conversation, "user", "\"\\\0z", 4, NULL));
    OK(ingle_chat(model, conversation, "\xef\xbb\xbf{\"logprobs\": 1}\r\n", &reply));
    OK(ingle_conversation_close(conversation));
    SAME(await(reply, INGLE_EVENT_TOKEN)->text, "H");
    SAME(await(reply, INGLE_EVENT_TEXT)->text, "H");
    const ingle_event *end = await(reply, INGLE_EVENT_END);
    SAME(end->text, "Hi, Zoë!");
    // A message takes its role, its content and four tokens, and the assistant's opening takes eleven.
    CHECK(strstr(end->json, "\"prompt_tokens\":35,") != NULL);
    OK(ingle_stream_close(reply));

    OK(ingle_complete(model, "H and more", 1, "{\"stop\": \"Z\"}", &reply));
    ends_with(reply, "i, ", "stop");
    OK(ingle_complete_tokens(model, (uint32_t[]){'H', 'i'}, 2, "{\"max_tokens\": 3}", &reply));
    ends_with(reply, ", Z", "max_tokens");
    OK(ingle_model_close(model));
}

static void a_quoted_grammar_and_a_named_tool_constrain_the_reply(void) {
    // This template leaves the tools out, which are many tokens for valgrind.
    ingle_model *model;
    OK(ingle_model_load("greeter.gguf", "{\"threads\": 1, \"chat_template\": \"{{ messages[-1].content }}.\"}",
                        &model));
    ingle_conversation *conversation;
    ingle_stream *reply;
    char *grammar, options[99];
    OK(ingle_quote("root ::= \"n\\\"o\"\n", -1, &grammar));
    snprintf(options, sizeof options, "{\"grammar\": %s}", grammar);
    OK(ingle_free(grammar));
    OK(ingle_complete(model, "\n", -1, options, &reply));
    ends_with(reply, "n\"o", "finished");

    OK(ingle_conversation_new(NULL, &conversation));
    OK(ingle_conversation_add(conversation, "user", "Time?", -1, NULL));
    OK(ingle_chat(model, conversation, "{\"tools\": [{\"name\": \"now\"}], \"tool_choice\": \"required\"}", &reply));
    SAME(await(reply, INGLE_EVENT_TOOL_CALL)->text, "now");
    CHECK(await(reply, INGLE_EVENT_TOOL_ARGUMENTS)->text[0] == '{');
    OK(ingle_stream_close(reply));
    OK(ingle_conversation_close(conversation));
    OK(ingle_model_close(model));
}

static void an_image_from_memory_gives_what_its_file_does(void) {
    char image[999], first[999];
    FILE *file = fopen("image.bmp", "rb");
    size_t size = file ? fread(image, 1, sizeof image, file) : 0;
    CHECK(file && fclose(file) == 0);
    ingle_model *model = load("vision");
    enum { FROM_FILE, FROM_MEMORY, NO_IMAGE };
    for (int way = FROM_FILE; way <= NO_IMAGE; way++) {
        ingle_conversation *conversation;
        ingle_stream *reply;
        const char *fields = way == FROM_FILE ? "{\"images\": [\"image.bmp\"]}" : NULL;
        OK(ingle_conversation_new(NULL, &conversation));
        OK(ingle_conversation_add(conversation, "user", "What?", -1, fields));
        if (way == FROM_MEMORY) OK(ingle_conversation_add_image(conversation, image, size));
        OK(ingle_chat(model, conversation, "{\"temperature\": 0, \"max_tokens\": 1, \"logprobs\": 0}", &reply));
        const char *token = await(reply, INGLE_EVENT_TOKEN)->json;
        if (way == FROM_FILE) snprintf(first, sizeof first, "%s", token);
        CHECK((strcmp(token, first) == 0) == (way != NO_IMAGE));
        OK(ingle_stream_close(reply));
        OK(ingle_conversation_close(conversation));
    }
    OK(ingle_model_close(model));
}

static void vectors_and_scores_come_in_order(void) {
    ingle_model *embedder = load("embedder.gguf"), *reranker = load("reranker.gguf");
    const char *texts[] = {"one", "two", "one more"};
    const ptrdiff_t lengths[] = {-1, 3, 3};
    ingle_stream *vectors, *scores;
    float firsts[3], ranks[3];
    OK(ingle_embed(embedder, texts, lengths, 3, "{\"dimensions\": 2}", &vectors));
    OK(ingle_rerank(reranker, "which?", -1, texts, lengths, 3, NULL, &scores));
    for (size_t index = 0; index < 3; index++) {
        const ingle_event *vector = await(vectors, INGLE_EVENT_VECTOR), *score = await(scores, INGLE_EVENT_VECTOR);
        CHECK(vector->index == index && vector->count == 2 && score->index == index && score->count == 1);
        float square = vector->numbers[0] * vector->numbers[0] + vector->numbers[1] * vector->numbers[1];
        CHECK(square > 0.9999f && square < 1.0001f);
        firsts[index] = vector->numbers[0];
        ranks[index] = score->numbers[0];
    }
    CHECK(firsts[0] == firsts[2] && firsts[0] != firsts[1] && ranks[0] == ranks[2] && ranks[0] != ranks[1]);
    ends_with(vectors, "", "finished");
    ends_with(scores, "", "finished");

    char *facts;
    OK(ingle_model_facts(embedder, &facts));
    CHECK(strstr(facts, "\"context_size\":96,\"embedding_size\":64,\"pooling\":\"mean\"") != NULL);
    OK(ingle_free(facts));
    OK(ingle_model_close(embedder));
    OK(ingle_model_close(reranker));
}

static void a_token_is_its_byte_even_if_that_is_nul(void) {
    ingle_tokenizer *tokenizer;
    uint32_t *tokens;
    char *text, *piece, *facts;
    size_t count, length;
    OK(ingle_tokenizer_load("greeter.gguf", NULL, &tokenizer));
    OK(ingle_tokenizer_encode(tokenizer, "a\0é<|im_end|>", 14, "{\"parse_special\": true}", &tokens, &count));
    CHECK(count == 5 && memcmp(tokens, (uint32_t[]){'a', 0, 0xc3, 0xa9, 259}, 20) == 0);
    OK(ingle_tokenizer_decode(tokenizer, tokens, 4, NULL, &text, &length));
    CHECK(length == 4 && memcmp(text, "a\0é", 5) == 0);
    OK(ingle_tokenizer_piece(tokenizer, 0xc3, &piece, &length));
    SAME(piece, "\xc3");
    OK(ingle_tokenizer_facts(tokenizer, &facts));
    SAME(facts, "{\"vocabulary_size\":260,\"bos\":null,\"eos\":259}");
    OK(ingle_free(tokens));
    OK(ingle_free(text));
    OK(ingle_free(piece));
    OK(ingle_free(facts));
    OK(ingle_tokenizer_close(tokenizer));
}

static void a_recording_gives_timed_segments(void) {
    static float samples[32000];
    for (int index = 0; index < 32000; index++) samples[index] = (float)(index % 40) / 80;
    ingle_transcriber *transcriber;
    ingle_stream *stream;
    OK(ingle_transcriber_load("short-whisper.gguf", "{\"threads\": 1}", &transcriber));
    OK(ingle_transcribe_samples(transcriber, samples, 32000, 16000, "{\"beams\": 1}", &stream));
    OK(ingle_transcriber_close(transcriber));
    const ingle_event *segment = await(stream, INGLE_EVENT_SEGMENT);
    SAME(segment->text, " Hi!");
    CHECK(segment->start == 0 && segment->end == 2);
    ends_with(stream, "Hi!", "finished");
}

static void a_quantized_model_is_found_and_says_the_same(void) {
    ingle_stream *stream;
    OK(ingle_quantize("greeter.gguf", "małe.gguf", "q8_0", NULL, &stream));
    const ingle_event *progress = await(stream, INGLE_EVENT_PROGRESS);
    CHECK(progress->total > progress->done && progress->length > 0);
    ends_with(stream, "", "finished");
    OK(ingle_locate("małe.gguf", NULL, &stream));
    ends_with(stream, "małe.gguf", "finished");
    ingle_model *model = load("małe.gguf");
    OK(ingle_complete(model, "\n", -1, NULL, &stream));
    ends_with(stream, "Hi, Zoë!", "finished");
    OK(ingle_model_close(model));
    CHECK(remove("małe.gguf") == 0);
}

void test_jobs(void) {
    a_chat_and_a_completion_give_the_models_words();
    a_quoted_grammar_and_a_named_tool_constrain_the_reply();
    an_image_from_memory_gives_what_its_file_does();
    vectors_and_scores_come_in_order();
    a_token_is_its_byte_even_if_that_is_nul();
    a_recording_gives_timed_segments();
    a_quantized_model_is_found_and_says_the_same();
}
