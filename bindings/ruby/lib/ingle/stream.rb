# frozen_string_literal: true

module Ingle
  # Work that goes on in the background. Its events are kept, so that they can be read again.
  class Stream
    # How long Ctrl-C, a timeout or Thread#kill may have to wait.
    POLL_MS = 50

    # Fetches a model where Ctrl-C can stop that, and then gives the handle that +loader+ makes of it.
    def self.load(loader, closer, name, options, progress)
      unless progress.nil? || progress.respond_to?(:call)
        raise Arguments.wrong_type(progress, 'progress', 'something to call')
      end

      arguments = [Arguments.path(name, 'name'), Arguments.json(options)]
      new(:ingle_locate, *arguments).follow(progress)
      Handle.from(closer, loader, *arguments)
    end

    def initialize(function, *arguments)
      @events = []
      @lock = Mutex.new
      @slot = FFI::MemoryPointer.new(:pointer)
      @handle = Handle.from(:ingle_stream_close, function, *arguments)
    end

    # Yields every event from the first. Leaving early, in any way, stops the work and keeps what it had made.
    def each(&block)
      read(&block)
    ensure
      cancel
      wait_for(Float::INFINITY)
    end

    # Waits for the end, and gives its event.
    def result
      each(&:itself) unless ended?
      @events.last
    end

    # Reports each Progress. Closing waits only so long, so a download that has stalled can be left too.
    def follow(progress)
      read { |event| progress&.call(Progress.new(**event.except(:type))) if event[:type] == :progress }
    ensure
      @handle.close
    end

    def vectors = to_enum.filter_map { |event| event[:numbers] }

    # Once the work has ended, the library refuses the handle, and there is nothing to do.
    def cancel
      Native.ingle_stream_cancel(@handle)
      nil
    end

    private

    def read
      index = 0
      while (event = wait_for(index))
        yield event
        index += 1
      end
      raise @error if @error
    end

    def wait_for(index)
      @lock.synchronize { poll unless ready?(index) } until ready?(index)
      @events[index] if index < @events.size
    end

    def ready?(index) = index < @events.size || @handle.closed?

    # Ctrl-C is raised just as the library gives an event. The slot then still has it for the next poll.
    def poll
      receive unless @awaited == @events.size && !@slot.read_pointer.null?
      keep(Native::Event.new(@slot.read_pointer)) unless @slot.read_pointer.null?
    rescue Error, ArgumentError, TypeError => e
      @error = e
      @handle.close
    end

    def receive
      @slot.clear
      @awaited = @events.size
      return unless Native.call(:ingle_stream_next, @handle, POLL_MS, @slot) == Native::DONE
      raise Error, 'The work failed just as it was interrupted.' unless ended?

      @handle.close
    end

    def ended? = @events.last&.fetch(:type) == :end

    def keep(native)
      event = Handle.parse(native[:json])
      numbers = native[:count].zero? ? {} : { numbers: native[:numbers].read_array_of_float(native[:count]) }
      @events << event.merge(numbers, { type: event[:type].to_sym }).freeze
    end
  end
  private_constant :Stream
end
