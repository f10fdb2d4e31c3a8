"""Say what one action, or one exchange of text, added to all that came before it."""

from . import cues
from .sketch import DIGITS, Tally, Vocabulary, fingerprint, flatten, phrases, sample, words
from .values import Action

NEWS = "news"
WORK = "work"
NEW_ERROR = "new_error"
BLAND = "bland"
SAME_RESULT = "same_result"
SAME_ERROR = "same_error"
REPEAT = "repeat"
FAILED_REPEAT = "failed_repeat"
IDLE = "idle"

_FAMILIAR = 0.2  # a result with a smaller share of new text says nothing new
_SHORT = 200


class Judge:
    __slots__ = ("_seen", "_text")

    def __init__(self) -> None:
        self._seen = Tally()
        self._text = Vocabulary()

    def any_new(self, media: tuple[str, ...]) -> bool:
        return 0 in [self._seen.add(fingerprint(item)) for item in media[-8:]]

    def action(self, action: Action) -> str:
        seen = self._seen.add
        call = hash((action.tool, flatten(action.input)))
        result = fingerprint(action.result)
        text = sample(action.result)
        tone = "failure" if action.is_error else cues.tone(text)
        failed = tone == "failure"
        called, answered, both = seen("call", call), seen("result", result), seen(call, result)
        if action.media and self.any_new(action.media):
            return NEWS
        if both:
            return FAILED_REPEAT if failed else REPEAT
        if called and seen(call, cues.without_noise(text)):
            return FAILED_REPEAT if failed else REPEAT
        novelty = 0.0 if answered else self._text.learn(phrases(text.translate(None, DIGITS)))
        if novelty > _FAMILIAR:
            return NEW_ERROR if failed else NEWS
        if called and not answered:
            return WORK
        if failed or tone == "nothing":
            return SAME_ERROR
        if tone == "success" or not answered:
            return WORK
        return BLAND if len(text) < _SHORT else SAME_RESULT

    def exchange(self, reply: str, message: str) -> str:
        text = sample(message)
        novelty = self._text.learn(words(text))
        if self._seen.add("message", fingerprint(message)):
            return REPEAT if self._seen.add(fingerprint(reply), fingerprint(message)) else IDLE
        return NEWS if novelty else BLAND
