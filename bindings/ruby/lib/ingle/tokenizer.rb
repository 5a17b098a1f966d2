# frozen_string_literal: true

module Ingle
  # Turns text into a model's tokens and back.
  class Tokenizer < Closable
    # +bos+ and +eos+ are the tokens that open and close a text, if the model has them.
    attr_reader :vocabulary_size, :bos, :eos

    # Loads only the tokenizer of a model.
    def initialize(name)
      super()
      adopt(:ingle_tokenizer_load, Arguments.path(name, 'name'), nil)
    end

    # The tokens of a text. With +add_special+, those that the model expects around it are added, such as BOS.
    # With +parse_special+, a control token's name in the text becomes that token.
    def encode(text, add_special: true, parse_special: false)
      arguments = [*Arguments.bytes(Arguments.text(text, 'text')), Arguments.json({ add_special:, parse_special: })]
      Handle.read(:ingle_tokenizer_encode, @handle, *arguments) { |tokens, count| tokens.read_array_of_uint32(count) }
    end

    def decode(tokens)
      Handle.read(:ingle_tokenizer_decode, @handle, *Arguments.tokens(tokens, 'tokens'), nil, &:read_bytes)
            .force_encoding(Encoding::UTF_8)
    end

    # The bytes of one token, which need not be whole characters.
    def piece(token) = Handle.read(:ingle_tokenizer_piece, @handle, Arguments.whole(token, 'token'), &:read_bytes)

    private

    def adopt(function, *arguments)
      @handle = Handle.from(:ingle_tokenizer_close, function, *arguments)
      @vocabulary_size, @bos, @eos = @handle.facts(:ingle_tokenizer_facts).values_at(:vocabulary_size, :bos, :eos)
      self
    end
  end
end
