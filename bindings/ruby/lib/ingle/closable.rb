# frozen_string_literal: true

module Ingle
  # Something loaded, whose memory is freed when it is closed or collected.
  class Closable
    # Loads as +new+ does, but closes the object after the block, and gives the block's value.
    def self.open(name, **options)
      opened = new(name, **options)
      return opened unless block_given?

      begin
        yield opened
      ensure
        opened.close
      end
    end

    # Frees the memory. Work that has already started goes on.
    def close = @handle.close

    def closed? = @handle.closed?

    def inspect = "#<#{self.class}#{' (closed)' if closed?}>"
  end
end
