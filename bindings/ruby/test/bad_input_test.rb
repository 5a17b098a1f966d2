# frozen_string_literal: true

require_relative 'helper'

# Bad input raises Ruby's ordinary errors, and harms nothing.
class BadInputTest < IngleTest
  def test_a_wrong_type_is_a_type_error_that_names_its_place
    greeter = model(:greeter)

    assert_refused(TypeError, '"name" is nil') { Ingle::Model.new(nil) }
    assert_refused(TypeError, '"progress"') { Ingle::Model.new('greeter.gguf', progress: 1) }
    assert_refused(TypeError, '"prompt" is of class Integer') { greeter.complete(1) }
    assert_refused(TypeError, '"prompt[1]" is of class Float') { greeter.complete([1, 2.0]) }
    assert_refused(TypeError, '"messages" is of class Hash') { greeter.chat({ role: 'user' }) }
    assert_refused(TypeError, '"messages[0].content" is 1') { greeter.chat([{ role: 'user', content: 1 }]) }
    assert_refused(TypeError, '"max_tokens" is a string') { greeter.chat('', max_tokens: '1') }
    assert_refused(TypeError, '"max_tokens" is 1.5') { greeter.chat('', max_tokens: 1.5) }
    assert_refused(TypeError, '"stop[0]" is of class Object') { greeter.chat('', stop: [Object.new]) }
    assert_refused(TypeError, '"texts[1]" is nil') { greeter.embed(['a', nil]) }
    assert_refused(TypeError, '"add_special" is 1') { greeter.tokenizer.encode('a', add_special: 1) }
    assert_refused(TypeError, '"audio[1]"') { whisper.transcribe([0.5, '1']) }
    assert_refused(TypeError, '"type"') { Ingle.quantize('greeter.gguf', 'never.gguf', 8) }
  end

  def test_invalid_text_is_an_argument_error
    greeter = model(:greeter)

    ["a\xff", "a\xff".b, String.new("\0\xd8", encoding: 'UTF-16LE')].each do |text|
      assert_refused(ArgumentError, '"prompt" is not valid') { greeter.complete(text) }
      assert_refused(ArgumentError, '"messages[0].content" is not valid') { greeter.chat(text) }
      assert_refused(ArgumentError, '"stop" is not valid') { greeter.chat('', stop: text) }
    end
    assert_refused(ArgumentError, 'null byte') { Ingle::Model.new("greeter.gguf\0") }
  end

  def test_a_wrong_option_or_value_is_an_argument_error
    greeter = model(:greeter)
    loop = [].tap { |list| list << list }

    assert_refused(ArgumentError, 'no option "températur"') { greeter.chat('', températur: 1) }
    assert_refused(ArgumentError, 'no option "tools"') { greeter.complete('a', tools: []) }
    assert_refused(ArgumentError, 'no option "messages[0].text"') { greeter.chat([{ role: 'user', text: '' }]) }
    assert_refused(ArgumentError, '"messages[0].role" is missing') { greeter.chat([{}]) }
    assert_refused(ArgumentError, '"beams" is -1') { greeter.chat('', beams: -1) }
    assert_refused(ArgumentError, '"top_p" is NaN') { greeter.chat('', top_p: Float::NAN) }
    assert_refused(ArgumentError, 'nested') { greeter.chat('', stop: loop) }
    assert_refused(ArgumentError, 'only one of') { greeter.chat('', regex: 'a', grammar: 'root ::= "a"') }
    assert_refused(ArgumentError, 'f16, q8_0, q4_0') { model(:greeter, cache_keys: :q1) }
    assert_refused(ArgumentError, 'no token 260') { greeter.tokenizer.decode([260]) }
    assert_refused(ArgumentError, '"tokens[0]" is -1') { greeter.tokenizer.decode([-1]) }
    assert_refused(ArgumentError, 'does not rank') { greeter.rerank('a', ['b']) }
    assert_refused(ArgumentError, 'gone.png') { greeter.chat([{ role: 'user', images: ['gone.png'] }]) }
    assert_refused(ArgumentError, 'Sample 1 is NaN') { whisper.transcribe([0, Float::NAN]) }
    assert_refused(ArgumentError, 'no option "pooling"') { Ingle::Transcriber.new('whisper.gguf', pooling: :cls) }
    assert_refused(ArgumentError, 'Elvish') { whisper.transcribe(SAMPLES, language: 'Elvish') }
    assert_refused(ArgumentError, 'Q9') { Ingle.quantize('greeter.gguf', 'never.gguf', 'Q9') }
    assert_equal GREETING, greeter.chat('').text
  end

  def test_ingles_own_errors
    greeter = model(:greeter)

    assert_refused(Ingle::NotFoundError, 'gone.gguf') { Ingle::Model.new('gone.gguf') }
    assert_refused(Ingle::NotFoundError, 'gone.wav') { whisper.transcribe('gone.wav') }
    assert_refused(Ingle::Error, 'image.bmp') { Ingle::Model.new('image.bmp') }
    assert_refused(Ingle::TooLongError, '600') { greeter.complete('a' * 600) }
    assert_refused(Ingle::ConstraintError, 'nowhere') { greeter.chat('', grammar: 'root ::= nowhere') }
  end

  def test_what_is_closed_says_so_and_may_be_closed_again
    greeter = model(:greeter)
    tokenizer = greeter.tokenizer
    transcriber = whisper
    2.times { [greeter, tokenizer, transcriber].each(&:close) }

    assert_predicate greeter, :closed?
    assert_refused(Ingle::ClosedError, 'model is closed') { greeter.dup.chat('') }
    assert_refused(Ingle::ClosedError, 'model is closed') { greeter.embed('a') }
    assert_refused(Ingle::ClosedError, 'tokenizer is closed') { tokenizer.encode('a') }
    assert_refused(Ingle::ClosedError, 'transcriber is closed') { transcriber.transcribe(SAMPLES) }
  end
end
