# frozen_string_literal: true

require 'json'

module Ingle
  # Checks Ruby's values, and gives them in the forms that C takes. A +place+ is what an error calls one.
  module Arguments
    MAX_DEPTH = 100
    # The places at which an IO stands for an image's file.
    IMAGE = /\.images\[|\.content\[\d+\]\.image\z/

    class << self
      def wrong_type(value, place, wanted)
        TypeError.new(%("#{place}" is #{value.nil? ? 'nil' : "of class #{value.class}"}, but must be #{wanted}.))
      end

      # A copy in UTF-8. Bytes with no encoding of their own are taken to be that.
      def text(value, place)
        string = String.try_convert(value) or raise wrong_type(value, place, 'a String')
        unmarked = [Encoding::BINARY, Encoding::US_ASCII].include?(string.encoding)
        copy = unmarked ? string.dup.force_encoding(Encoding::UTF_8) : string.encode(Encoding::UTF_8)
        copy.valid_encoding? ? copy : raise(ArgumentError, %("#{place}" is not valid UTF-8.))
      rescue EncodingError => e
        raise ArgumentError, %("#{place}" is not valid text: #{e.message}.)
      end

      def name_of(value, place) = text(value.is_a?(Symbol) ? value.name : value, place)

      def path(value, place) = text(value.respond_to?(:to_path) ? value.to_path : value, place)

      def list(value, place) = Array.try_convert(value) || raise(wrong_type(value, place, 'an Array'))

      def whole(value, place)
        raise wrong_type(value, place, 'an Integer') unless value.is_a?(Integer)
        raise ArgumentError, %("#{place}" is #{value}, but must be from 0 to 4294967295.) unless (value >> 32).zero?

        value
      end

      # A pointer and a length.
      def bytes(string) = [FFI::MemoryPointer.new(string.bytesize + 1).put_bytes(0, string), string.bytesize]

      def tokens(value, place)
        ids = list(value, place).each_with_index.map { |id, index| whole(id, "#{place}[#{index}]") }
        [bytes(ids.pack('L*')).first, ids.size]
      end

      def samples(values, place)
        invalid = values.index { |value| !value.is_a?(Numeric) }
        raise wrong_type(values[invalid], "#{place}[#{invalid}]", 'a number') if invalid

        [bytes(values.pack('f*')).first, values.size]
      end

      # Pointers, lengths and a count. The texts follow their pointers in one block, which so keeps them alive.
      def texts(value, place)
        strings = list(value, place).each_with_index.map { |item, index| text(item, "#{place}[#{index}]") }
        lengths = strings.map(&:bytesize)
        [table(strings, lengths), bytes(lengths.pack('j*')).first, strings.size]
      end

      def json(value, place = nil) = JSON.generate(plain(value, place, 0))

      private

      def table(strings, lengths)
        start = strings.size * FFI::Pointer.size
        block = FFI::MemoryPointer.new(start + lengths.sum + 1).put_bytes(start, strings.join)
        block.put_array_of_pointer(0, lengths.map { |length| (block + start).tap { start += length } })
      end

      def plain(value, place, depth)
        raise ArgumentError, "The value is nested more than #{MAX_DEPTH} deep." if depth >= MAX_DEPTH

        case value
        when Array then value.each_with_index.map { |item, index| plain(item, "#{place}[#{index}]", depth + 1) }
        when Hash, ToolCall then value.to_h.to_h { |key, item| entry(key, item, place, depth + 1) }
        else single(value, place)
        end
      end

      def entry(key, item, place, depth)
        key = key.is_a?(Integer) ? key.to_s : name_of(key, "a key of #{place || 'the options'}")
        [key, plain(item, [place, key].compact.join('.'), depth)]
      end

      def single(value, place)
        case value
        when nil, true, false, Integer then value
        when Numeric then number(value.to_f, place)
        when String, Symbol then name_of(value, place)
        else file(value, place)
        end
      end

      # JSON has no infinity, but its largest number becomes one in 32 bits.
      def number(value, place)
        value.nan? ? raise(ArgumentError, %("#{place}" is NaN.)) : value.clamp(-Float::MAX, Float::MAX)
      end

      def file(value, place)
        return { base64: [value.read].pack('m0') } if value.respond_to?(:readpartial) && place.match?(IMAGE)
        return path(value, place) if value.respond_to?(:to_path)

        raise wrong_type(value, place, 'a String, a number, true, false, an Array or a Hash')
      end
    end
  end
  private_constant :Arguments
end
