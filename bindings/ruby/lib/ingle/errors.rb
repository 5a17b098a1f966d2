# frozen_string_literal: true

module Ingle
  # An error in the model, a file, the network or the machine. An invalid argument is a TypeError or an ArgumentError.
  class Error < StandardError; end

  # There is no such model or recording.
  class NotFoundError < Error; end

  # The object is closed, or belongs to the process that this one was forked from.
  class ClosedError < Error; end

  # The input has more tokens than the context holds.
  class TooLongError < ArgumentError; end

  # A grammar, pattern or schema is refused.
  class ConstraintError < ArgumentError; end
end
