# frozen_string_literal: true

require_relative 'helper'

# Chats and completions.
class GeneratingTest < IngleTest
  SWITCH = {
    name: 'switch', parameters: { properties: { on: { type: :boolean } }, required: ['on'] }
  }.freeze

  def test_a_block_gets_whole_characters_and_the_reply_has_the_rest
    pieces = []
    reply = model(:greeter).chat('ab') { |piece| pieces << piece }

    assert_equal GREETING.chars, pieces
    assert_equal [GREETING, GREETING, '', :finished], [reply.text, reply.to_s, reply.reasoning, reply.reason]
    assert_equal [*GREETING.bytes, 259], reply.tokens
    # A message takes its role, its content and four tokens, and the assistant's opening takes eleven.
    assert_equal [21, 10], reply.usage.to_h.values_at(:prompt_tokens, :generated_tokens)
  end

  def test_a_reply_is_enumerable_and_can_be_read_again
    reply = model(:greeter).complete("\n")
    pieces = reply.each

    assert_equal %w[H i], [pieces.next, pieces.next]
    assert_equal GREETING.chars, reply.to_a
    assert_equal ',', pieces.next
    assert_equal GREETING, reply.text
  end

  def test_a_fibers_stack_is_enough
    assert_equal 'a', Fiber.new { model(:greeter).chat('', grammar: %(root ::= #{'(' * 50}"a"#{')' * 50})).text }.resume
  end

  def test_a_reply_joins_the_conversation_whose_start_is_then_reused
    greeter = model(:greeter)
    messages = [{ role: :system, content: 'Greet them. ' * 10 }, { 'role' => 'user', 'content' => "a\0b" }]
    messages << greeter.chat(messages).message << { role: 'user', content: 'Again' }

    assert_equal({ role: 'assistant', content: GREETING }, messages[2])
    assert_operator greeter.chat(messages).usage.reused_tokens, :>, 100
  end

  def test_each_ending_has_its_reason
    greeter = model(:greeter)
    replies = [greeter.complete('H', stop: 'Z'), greeter.complete([72, 105], max_tokens: 3)]

    assert_equal([['i, ', :stop], [', Z', :max_tokens]], replies.map { |reply| [reply.text, reply.reason] })
    assert_equal :context_full, model(:endless, context: 32).complete('a', **ENDLESS).reason
  end

  def test_a_seed_decides_the_text_in_any_thread
    endless = model(:endless)
    say = ->(seed) { endless.complete('a', seed:, temperature: 2r, max_tokens: 20, ignore_eos: true).tokens }
    alone = [1, 2, 3].map(&say)

    assert_equal 3, alone.uniq.size
    assert_equal alone, [1, 2, 3].map { |seed| Thread.new(seed, &say) }.map(&:value)
  end

  def test_a_bias_bans_a_token_and_events_give_its_probabilities
    greeter = model(:greeter)
    [false, -Float::INFINITY].each do |ban|
      refute_equal [72], greeter.complete("\n", max_tokens: 1, logit_bias: { 72 => ban }).tokens
    end
    token, text, last = greeter.complete("\n", max_tokens: 1, logprobs: 2).each_event.to_a

    assert_equal [:token, 72, 'H', 2], [*token.values_at(:type, :id, :text), token[:top].size]
    assert_in_delta 0, token[:logprob]
    assert [last, last[:text], last[:tokens]].all?(&:frozen?)
    assert_equal [{ type: :text, text: 'H' }, :end], [text, last[:type]]
  end

  def test_a_grammar_a_pattern_and_a_schema_each_constrain_the_text
    greeter = model(:greeter)

    assert_equal 'né', greeter.chat('', grammar: %(\u{feff}root ::= "n" e\r\ne ::= "é"\r\n)).text
    assert_match(/\A\d{3}\z/, greeter.chat('', regex: '[0-9]{3}').text)
    [{ const: [1] }, '{"const": [1]}'].each do |json_schema|
      assert_equal [1], JSON.parse(greeter.chat('', json_schema:).text)
    end
  end

  def test_a_call_of_a_tool_goes_back_with_its_result
    endless = model(:endless)
    messages = [{ role: 'user', content: 'Hi' }]
    reply = endless.chat(messages, tools: [SWITCH], tool_choice: { name: 'switch' }, temperature: 0)
    call, *others = reply.tool_calls

    assert_equal ['switch', []], [call.name, others]
    assert_includes [true, false], JSON.parse(call.arguments)['on']
    messages << reply.message << { role: 'tool', tool_call_id: call.id, content: 'done' }
    again = endless.chat(messages, tools: [{ type: 'function', function: SWITCH }], tool_choice: :required,
                                   parallel_calls: false, temperature: 0)

    assert_equal 'switch', again.tool_calls.first.name
    refute_equal call.id, again.tool_calls.first.id
  end

  def test_an_image_is_a_path_or_an_io
    vision = keep(Ingle::Model.new(Pathname('vision'), threads: 1))
    image = File.binread('image.bmp')
    forms = [[], ['image.bmp'], [Pathname('image.bmp')], [StringIO.new(image)], [{ base64: [image].pack('m') }]]
    without_image, *with_image = forms.map do |images|
      vision.chat([{ role: 'user', content: 'What?', images: }], temperature: 0, logprobs: 0).each_event.first
    end

    assert_predicate vision, :sees?
    assert_equal [with_image.first], with_image.uniq
    refute_equal without_image, with_image.first
  end

  def test_content_may_be_parts
    vision = keep(Ingle::Model.new('vision', threads: 1))
    image = StringIO.new(File.binread('image.bmp'))
    forms = [{ content: 'What?', images: ['image.bmp'] }, { content: [{ image: }, 'What?'] }]
    tokens = forms.map { |form| vision.chat([{ role: 'user', **form }], temperature: 0, logprobs: 0).each_event.first }

    assert_equal(*tokens)
  end

  def test_a_prompt_is_scored
    scored = model(:greeter).complete("\nHi", max_tokens: 1, prompt_logprobs: 0).prompt_logprobs

    assert_equal(%w[H i], scored.map { |token| token[:text] })
  end

  def test_a_template_of_ones_own_makes_the_prompt
    greeter = model(:greeter, chat_template: '{{ messages[0].content }}{{ tail }}')

    assert_equal 'ë!', greeter.chat('a', template_arguments: { tail: 'Zo' }).text
    assert_equal '{{ messages[0].content }}{{ tail }}', greeter.chat_template
  end
end
