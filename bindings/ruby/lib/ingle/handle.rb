# frozen_string_literal: true

require 'json'

module Ingle
  # Owns a handle or memory that a C function gives, until it is closed or collected.
  #
  # The function writes into a slot that is already owned, so an interrupt at any moment leaks nothing.
  class Handle
    # Gives the handle that is a function's last argument.
    def self.from(closer, function, *arguments)
      new(closer).tap { |handle| Native.call(function, *arguments, handle.slot) }
    end

    # Yields the memory that a function gives, with its length.
    def self.read(function, *arguments)
      memory = new(:ingle_free)
      length = FFI::MemoryPointer.new(:size_t)
      Native.call(function, *arguments, memory.slot, length)
      yield memory.to_ptr, length.read(:size_t)
    ensure
      memory&.close
    end

    def self.parse(json) = JSON.parse(json.force_encoding(Encoding::UTF_8), symbolize_names: true, freeze: true)

    # The finalizer for a slot. It must not refer to the handle, which would then never be collected.
    def self.finalizer(closer, slot) = proc { Native.public_send(closer, slot.read_pointer) }

    attr_reader :slot

    def initialize(closer)
      @closer = closer
      @slot = FFI::MemoryPointer.new(:pointer)
      ObjectSpace.define_finalizer(self, Handle.finalizer(closer, @slot))
    end

    # A closed handle is still passed on, for the library to refuse by name.
    def to_ptr = @slot.read_pointer

    def closed? = @closed == true

    def close
      Thread.handle_interrupt(Object => :never) do
        next if closed?

        @closed = true
        ObjectSpace.undefine_finalizer(self)
        Native.public_send(@closer, to_ptr)
      end
      nil
    end

    # The JSON that a function gives for this handle.
    def facts(function)
      json = Handle.from(:ingle_free, function, self)
      Handle.parse(json.to_ptr.read_string)
    ensure
      json&.close
    end
  end
  private_constant :Handle
end
