# frozen_string_literal: true

module Ingle
  # A call of a tool. Its +arguments+ are the text of a JSON object, unless the reply was cut short.
  ToolCall = Struct.new(:id, :name, :arguments, keyword_init: true)

  # A reply's counts and times.
  Usage = Struct.new(:prompt_tokens, :reused_tokens, :generated_tokens, :prompt_seconds, :generation_seconds,
                     keyword_init: true)

  # Generated text, piece by piece. Whatever asks for the whole waits for its end.
  class Reply
    include Enumerable

    def initialize(stream)
      @stream = stream
    end

    # Yields the text as it comes. Leaving the block early cancels the reply.
    def each
      return to_enum unless block_given?

      each_event { |event| yield event[:text].dup if event[:type] == :text }
    end

    # Yields a frozen Hash for everything that happens. Its +:type+ says what it is.
    def each_event(&block)
      return to_enum(:each_event) unless block

      @stream.each(&block)
      self
    end

    # Stops the work, from any thread or a trap.
    def cancel = @stream.cancel

    def text = @stream.result[:text].dup

    def to_s = text

    # What the model thought before it answered.
    def reasoning = @stream.result[:reasoning].dup

    def tool_calls = @stream.result[:tool_calls].map { |call| ToolCall.new(**call) }

    def tokens = @stream.result[:tokens].dup

    # A Hash for each token of the prompt but the first, if +prompt_logprobs:+ was given.
    def prompt_logprobs = @stream.result[:prompt_logprobs].dup

    # Why the work ended: +:finished+, +:stop+, +:max_tokens+, +:context_full+ or +:cancelled+.
    def reason = @stream.result[:reason].to_sym

    def usage = Usage.new(**@stream.result[:usage])

    # The assistant's turn, to add to the messages of a chat.
    def message
      more = @stream.result.slice(:reasoning, :tool_calls).reject { |_, value| value.empty? }
      { role: 'assistant', content: text, **more }
    end

    def inspect = "#<#{self.class}>"
  end
end
