// ingle: language and speech models on your own machine. Generated from bindings/c/src by cbindgen.
//
// - A function that returns a negative ingle_status has failed, and has set its results to NULL or 0.
//   ingle_error_message() says why.
// - Strings are UTF-8. One that comes with a length may hold NULs; with a length of -1 it ends at the first.
// - `options` is a JSON object, or NULL for the defaults. docs/c.md lists the keys.
// - Handles are checked on every call, and any thread may use them. Other pointers must be NULL, which is an error
//   unless the function says otherwise, or valid for the length that is given. None is kept after the call.
// - Enums may gain values, and ingle_event may gain fields at its end.

#ifndef INGLE_H
#define INGLE_H

#include <stddef.h>
#include <stdint.h>

// How a call went. Errors are negative.
typedef enum {
    // The call succeeded.
    INGLE_OK = 0,
    // The stream has no more events.
    INGLE_DONE = 1,
    // The time ran out before the stream's next event.
    INGLE_PENDING = 2,
    // An error in the model, a file, the network or the machine.
    INGLE_ERROR_OTHER = -1,
    // A pointer is NULL.
    INGLE_ERROR_NULL = -2,
    // A handle is closed, was never open, or belongs to the process that this one was forked from.
    INGLE_ERROR_CLOSED = -3,
    // A handle or a JSON value is of the wrong type.
    INGLE_ERROR_TYPE = -4,
    // A string is not UTF-8, or not JSON.
    INGLE_ERROR_TEXT = -5,
    // There is no option of that name.
    INGLE_ERROR_UNKNOWN_OPTION = -6,
    // An option's value is refused.
    INGLE_ERROR_SETTING = -7,
    // The prompt, messages, tokens, image or recording are refused, or do not suit this kind of model.
    INGLE_ERROR_INPUT = -8,
    // The input has more tokens than the context holds.
    INGLE_ERROR_TOO_LONG = -9,
    // A grammar, pattern or schema is refused.
    INGLE_ERROR_CONSTRAINT = -10,
    // There is no such model or recording.
    INGLE_ERROR_NOT_FOUND = -11,
    // A bug in ingle.
    INGLE_ERROR_INTERNAL = -12,
} ingle_status;

// What an event is, and what its text is.
typedef enum {
    // The last event. Its text is the whole reply or transcript.
    INGLE_EVENT_END = 0,
    // More of a reply, in whole characters.
    INGLE_EVENT_TEXT = 1,
    // More of what the model thinks before it answers.
    INGLE_EVENT_REASONING = 2,
    // A tool call begins. Its text is the tool's name.
    INGLE_EVENT_TOOL_CALL = 3,
    // More of the latest tool call's arguments. The pieces join to a JSON object.
    INGLE_EVENT_TOOL_ARGUMENTS = 4,
    // A generated token, if the option `logprobs` is given.
    INGLE_EVENT_TOKEN = 5,
    // Part of a transcript.
    INGLE_EVENT_SEGMENT = 6,
    // One text's vector, or one document's score.
    INGLE_EVENT_VECTOR = 7,
    // How far a download or conversion has got. Its text says what is being done.
    INGLE_EVENT_PROGRESS = 8,
} ingle_event_kind;

// The messages of a chat.
typedef struct ingle_conversation ingle_conversation;

// A model that generates, embeds or ranks. Its streams are batched together, and each gets what it would get alone.
typedef struct ingle_model ingle_model;

// Work that goes on in the background, and its events.
typedef struct ingle_stream ingle_stream;

// A model's tokenizer.
typedef struct ingle_tokenizer ingle_tokenizer;

// A speech model.
typedef struct ingle_transcriber ingle_transcriber;

// Something that happened in a stream. A field that does not apply is "" or 0.
typedef struct {
    // The event's kind.
    ingle_event_kind kind;
    // All of the event but a vector's elements, as a JSON object.
    const char *json;
    // The event's text, with a NUL after it.
    const char *text;
    // The bytes in `text`.
    size_t length;
    // Why the stream ended: "finished", "stop", "max_tokens", "context_full" or "cancelled".
    const char *reason;
    // The index of the vector or tool call, from 0.
    size_t index;
    // A vector's elements.
    const float *numbers;
    // How many elements `numbers` has.
    size_t count;
    // Where a segment starts, in seconds.
    double start;
    // Where a segment ends, in seconds.
    double end;
    // The bytes that a download or conversion has done.
    uint64_t done;
    // The bytes that a download or conversion has in all.
    uint64_t total;
} ingle_event;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The library's version, such as "0.1.0".
const char *ingle_version(void);

// Starts a conversation from a JSON list of `messages`, or from none if that is NULL. ingle_chat() checks them.
ingle_status ingle_conversation_new(const char *messages, ingle_conversation **conversation);

// Adds a message. Its role is "system", "user", "assistant" or "tool". `fields` is NULL, or a JSON object with its
// other fields, such as `tool_call_id`.
ingle_status ingle_conversation_add(ingle_conversation *conversation,
                                    const char *role,
                                    const char *content,
                                    ptrdiff_t length,
                                    const char *fields);

// Adds an image to the last message, as the bytes of a file such as a PNG or JPEG.
ingle_status ingle_conversation_add_image(ingle_conversation *conversation, const void *file, size_t size);

// Frees a conversation. Replies to it go on.
ingle_status ingle_conversation_close(ingle_conversation *conversation);

// Downloads what loading a model with these options would, but with progress and a way to cancel.
// The text of the last event is the model's path.
ingle_status ingle_locate(const char *name, const char *options, ingle_stream **stream);

// Writes a GGUF file, a safetensors folder or a repo as a GGUF file of a type such as "Q4_K_M".
// Unless the stream ends as "finished", `output` stays as it was.
ingle_status ingle_quantize(const char *input,
                            const char *output,
                            const char *file_type,
                            const char *options,
                            ingle_stream **stream);

// Frees a string or an array that a function gave. NULL is ignored, as it is by each function that closes a handle.
ingle_status ingle_free(void *memory);

// Writes a text, such as a grammar or a path, as a JSON string with its quotes, for use in `options`. Free `json`.
ingle_status ingle_quote(const char *text, ptrdiff_t length, char **json);

// Loads a GGUF file, a safetensors folder, or a Hugging Face repo named as "owner/name[:QUANT]".
ingle_status ingle_model_load(const char *name, const char *options, ingle_model **model);

// Gives a JSON object with `context_size`, `embedding_size`, `pooling`, `is_encoder`, `sees` and `chat_template`.
// Free it.
ingle_status ingle_model_facts(const ingle_model *model, char **json);

// Gives a new handle to the model's tokenizer, which may outlive the model. Close it.
ingle_status ingle_model_tokenizer(const ingle_model *model, ingle_tokenizer **tokenizer);

// Closes a model. Its memory is freed once its streams have ended.
ingle_status ingle_model_close(ingle_model *model);

// Starts the assistant's next turn, which is not added to the conversation.
ingle_status ingle_chat(const ingle_model *model,
                        const ingle_conversation *conversation,
                        const char *options,
                        ingle_stream **stream);

// Continues a prompt as it is. The name of a control token in it is read as that token.
ingle_status ingle_complete(const ingle_model *model,
                            const char *prompt,
                            ptrdiff_t length,
                            const char *options,
                            ingle_stream **stream);

// Continues a prompt that is already tokens.
ingle_status ingle_complete_tokens(const ingle_model *model,
                                   const uint32_t *tokens,
                                   size_t count,
                                   const char *options,
                                   ingle_stream **stream);

// Gives an INGLE_EVENT_VECTOR for each text, in order. `lengths` may be NULL if each text ends at a NUL.
ingle_status ingle_embed(const ingle_model *model,
                         const char *const *texts,
                         const ptrdiff_t *lengths,
                         size_t count,
                         const char *options,
                         ingle_stream **stream);

// Gives an INGLE_EVENT_VECTOR of one score for each document: the higher, the better it answers the query.
ingle_status ingle_rerank(const ingle_model *model,
                          const char *query,
                          ptrdiff_t query_length,
                          const char *const *documents,
                          const ptrdiff_t *lengths,
                          size_t count,
                          const char *options,
                          ingle_stream **stream);

// Why the latest call that failed on this thread did so, or "". It is valid until another fails there.
const char *ingle_error_message(void);

// Waits for the next event, for ever if `timeout_ms` is negative. One thread at a time should read a stream.
//
// Only with INGLE_OK is there an event, which is valid until the stream gives another or is closed. After
// INGLE_EVENT_END, or an error in the work, comes INGLE_DONE.
ingle_status ingle_stream_next(ingle_stream *stream, int32_t timeout_ms, const ingle_event **event);

// Stops the work, from any thread, but not from a signal handler. The events that are ready still come, and then
// INGLE_EVENT_END.
ingle_status ingle_stream_cancel(ingle_stream *stream);

// Stops any work that is left, waits a few seconds at most for it to stop, and frees the stream and its event.
ingle_status ingle_stream_close(ingle_stream *stream);

// Loads only the tokenizer of a model. It has no options yet.
ingle_status ingle_tokenizer_load(const char *name, const char *options, ingle_tokenizer **tokenizer);

// Gives a JSON object with `vocabulary_size`, `bos` and `eos`. Free it.
ingle_status ingle_tokenizer_facts(const ingle_tokenizer *tokenizer, char **json);

// Gives the tokens of a text. Free them.
ingle_status ingle_tokenizer_encode(const ingle_tokenizer *tokenizer,
                                    const char *text,
                                    ptrdiff_t length,
                                    const char *options,
                                    uint32_t **tokens,
                                    size_t *count);

// Gives the text that tokens stand for, with a NUL after it. Free it. It has no options yet.
ingle_status ingle_tokenizer_decode(const ingle_tokenizer *tokenizer,
                                    const uint32_t *tokens,
                                    size_t count,
                                    const char *options,
                                    char **text,
                                    size_t *length);

// Gives the bytes of one token, which need not be whole characters, with a NUL after them. Free them.
ingle_status ingle_tokenizer_piece(const ingle_tokenizer *tokenizer, uint32_t token, char **bytes, size_t *length);

// Closes a tokenizer.
ingle_status ingle_tokenizer_close(ingle_tokenizer *tokenizer);

// Loads a Whisper, named as any model is, or one of whisper.cpp's `.bin` files.
ingle_status ingle_transcriber_load(const char *name, const char *options, ingle_transcriber **transcriber);

// Closes a speech model. Its memory is freed once its streams have ended.
ingle_status ingle_transcriber_close(ingle_transcriber *transcriber);

// Gives an INGLE_EVENT_SEGMENT for each part of the recording in a file.
ingle_status ingle_transcribe(const ingle_transcriber *transcriber,
                              const char *path,
                              const char *options,
                              ingle_stream **stream);

// Transcribes as ingle_transcribe() does, from the bytes of a file.
ingle_status ingle_transcribe_bytes(const ingle_transcriber *transcriber,
                                    const void *file,
                                    size_t size,
                                    const char *options,
                                    ingle_stream **stream);

// Transcribes as ingle_transcribe() does, from mono samples from -1 to 1, with `rate` of them in a second.
ingle_status ingle_transcribe_samples(const ingle_transcriber *transcriber,
                                      const float *samples,
                                      size_t count,
                                      uint32_t rate,
                                      const char *options,
                                      ingle_stream **stream);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* INGLE_H */
