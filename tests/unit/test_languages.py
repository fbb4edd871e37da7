"""Checks the translation catalogues against the code.

A message counts if it can be shown in a chat. That excludes the CLI's own modules and commands, and the errors that
only a model reads. `tests.catalogues` lists those places.
"""

import ast
import re

import pytest

from core.base.i18n import translate
from core.kanban.cards.reasons import EndReason, localize_reason
from tests import catalogues

every_language = pytest.mark.parametrize("language", ["zh", "zh-hant", "ja", "de"])


def typed_parts(message):
    """Return the parts of a message that a reader would type: code, flags and commands."""
    return set(re.findall(r"`[^`]+`|--[a-z][a-z-]+|(?<![\w/:>])/[a-z]+", message, re.ASCII))


@every_language
def test_a_catalogue_has_every_message_and_no_unused_one(language):
    messages, catalogue = catalogues.messages(), catalogues.catalogues()[language]
    assert {message: place for message, place in messages.items() if message not in catalogue} == {}
    assert catalogue.keys() - messages.keys() == set()


@every_language
def test_a_translation_keeps_the_placeholders_and_whatever_is_to_be_typed(language):
    for english, translation in catalogues.catalogues()[language].items():
        assert translation.strip() and catalogues.placeholders(translation) == catalogues.placeholders(english), english
        assert typed_parts(translation) == typed_parts(english), english


def test_no_template_is_built_at_run_time():
    assert catalogues.built_at_run_time() == []


def test_a_message_is_found_however_it_is_raised():
    source = """
Phrase("plain")
model.OverRunBudget("of a " "distant kind")
type(error)("of any {kind}", kind=kind)
UserError(f"built {late}")
print("no message")
"""
    found = [catalogues.template_of(call) for call in catalogues.messages_in(ast.parse(source))]
    assert found == ["plain", "of a distant kind", "of any {kind}", None]


@pytest.mark.parametrize(
    ("word", "spellings"),
    [
        ("刷新", ["zh", "zh-CN", "zh_SG", "zh-Hans-HK"]),
        ("重新整理", ["zh-hant", "ZH-Hant", "zh_TW", "zh-HK", "zh-Hant-CN"]),
        ("更新", ["ja", "ja_JP.UTF-8"]),
        ("Aktualisieren", ["de", "de-DE", " DE "]),
        ("Refresh", ["en", "en-GB", "fr", "", "../de"]),
    ],
)
def test_a_language_is_read_as_people_write_it(word, spellings):
    assert {translate("Refresh", spelling) for spelling in spellings} == {word}


def test_only_the_boards_own_stored_reasons_are_translated():
    assert all(localize_reason(reason.stored) == reason.value for reason in EndReason)
    assert localize_reason("Done") == "Done"
