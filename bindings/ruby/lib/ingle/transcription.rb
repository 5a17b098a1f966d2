# frozen_string_literal: true

module Ingle
  # Part of a transcript, with its times in seconds. Its text starts with the space that parts it from the one before.
  Segment = Struct.new(:start, :end, :text, :words, :tokens, :avg_logprob, :no_speech_prob, keyword_init: true)

  # One of a segment's words, if they were asked for.
  Word = Struct.new(:start, :end, :text, :probability, keyword_init: true)

  # One of a segment's tokens.
  SpokenToken = Struct.new(:id, :text, :probability, keyword_init: true)

  # One recording's segments. Whatever asks for the whole waits for its end.
  class Transcription
    include Enumerable

    MARKUP = { '&' => '&amp;', '<' => '&lt;', '>' => '&gt;' }.freeze
    private_constant :MARKUP

    def initialize(stream)
      @stream = stream
    end

    # Yields each Segment as it comes. Leaving the block early cancels the transcription.
    def each
      return to_enum unless block_given?

      @stream.each { |event| yield segment(event) if event[:type] == :segment }
      self
    end

    # Stops the work, from any thread or a trap.
    def cancel = @stream.cancel

    def segments = to_a

    def text = @stream.result[:text].dup

    def to_s = text

    # The language's code, such as "de". There is none in a recording of only silence.
    def language = @stream.result[:language].dup

    # The recording's length in seconds.
    def duration = @stream.result[:duration]

    # What the model could not do as asked, and what was wrong with the recording.
    def warnings = @stream.result[:warnings].dup

    # Why the work ended: +:finished+ or +:cancelled+.
    def reason = @stream.result[:reason].to_sym

    def to_srt = cues(',').map.with_index(1) { |(times, line), number| "#{number}\n#{times}\n#{line}\n\n" }.join

    def to_webvtt = "WEBVTT\n\n#{cues('.').map { |times, line| "#{times}\n#{line.gsub(/[&<>]/, MARKUP)}\n\n" }.join}"

    def inspect = "#<#{self.class}>"

    private

    def segment(event)
      words = event[:words].map { |word| Word.new(**word) }
      tokens = event[:tokens].map { |token| SpokenToken.new(**token) }
      Segment.new(**event.except(:type), text: event[:text].dup, words:, tokens:)
    end

    # A blank line would end a cue, so each text becomes one line.
    def cues(point)
      map { |part| ["#{clock(part.start, point)} --> #{clock(part.end, point)}", part.text.split.join(' ')] }
    end

    def clock(time, point)
      seconds, rest = (time * 1000).round.divmod(1000)
      minutes, seconds = seconds.divmod(60)
      hours, minutes = minutes.divmod(60)
      format("%<hours>02d:%<minutes>02d:%<seconds>02d#{point}%<rest>03d", hours:, minutes:, seconds:, rest:)
    end
  end
end
