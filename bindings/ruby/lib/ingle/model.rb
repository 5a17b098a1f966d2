# frozen_string_literal: true

module Ingle
  # A model that generates, embeds or ranks. Threads may share it: their work is batched together.
  class Model < Closable
    # The model's Tokenizer, which may outlive the model.
    attr_reader :tokenizer

    # Loads a GGUF file, a safetensors folder or a repo. +progress+ is called with each Progress of a download.
    def initialize(name, progress: nil, **options)
      super()
      @handle = Stream.load(:ingle_model_load, :ingle_model_close, name, options, progress)
      @facts = @handle.facts(:ingle_model_facts)
      @tokenizer = Tokenizer.allocate.send(:adopt, :ingle_model_tokenizer, @handle)
    end

    # Answers a list of messages, or a String as the user's one message. A block gets the text as it comes.
    def chat(messages, **options, &block)
      messages = [{ role: 'user', content: messages }] if messages.is_a?(String)
      json = Arguments.json(Arguments.list(messages, 'messages'), 'messages')
      conversation = Handle.from(:ingle_conversation_close, :ingle_conversation_new, json)
      reply(:ingle_chat, [conversation], options, &block)
    ensure
      conversation&.close
    end

    # Continues a String or an Array of tokens. The name of a control token in a String is read as that token.
    def complete(prompt, **options, &block)
      return reply(:ingle_complete_tokens, Arguments.tokens(prompt, 'prompt'), options, &block) if prompt.is_a?(Array)

      reply(:ingle_complete, Arguments.bytes(Arguments.text(prompt, 'prompt')), options, &block)
    end

    # The vector of a String, or one for each of an Array of them.
    def embed(texts, **options)
      return embed([texts], **options).first if texts.is_a?(String)

      Stream.new(:ingle_embed, @handle, *Arguments.texts(texts, 'texts'), Arguments.json(options)).vectors
    end

    # A score for each document: the higher, the better it answers the query.
    def rerank(query, documents)
      arguments = [*Arguments.bytes(Arguments.text(query, 'query')), *Arguments.texts(documents, 'documents')]
      Stream.new(:ingle_rerank, @handle, *arguments, nil).vectors.flatten
    end

    def context_size = @facts[:context_size]

    def embedding_size = @facts[:embedding_size]

    def pooling = @facts[:pooling].to_sym

    # The Jinja source of the model's chat template, unless that is invalid.
    def chat_template = @facts[:chat_template].dup

    # Whether the model only embeds or ranks.
    def encoder? = @facts[:is_encoder]

    # Whether this is a vision model, which takes images.
    def sees? = @facts[:sees]

    private

    def reply(function, arguments, options, &block)
      reply = Reply.new(Stream.new(function, @handle, *arguments, Arguments.json(options)))
      block ? reply.each(&block) : reply
    end
  end
end
