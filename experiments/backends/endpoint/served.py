"""What a server says about its model. Asking costs no completion."""

import urllib.parse
from dataclasses import dataclass
from typing import Any

from experiments.backends.endpoint.client import Client
from experiments.files import digest

_SIZES = ("n_vocab", "n_embd", "n_params", "size")


@dataclass(frozen=True, kw_only=True)
class Served:
    names: tuple[str, ...]
    """The models that it lists."""
    other_name: str | None
    """Its only model's name, if that does not contain the name that the user gave."""
    digest: str
    window: int | None
    vocabulary_size: int | None
    slots: int | None
    """How many requests it computes at once."""
    end_of_text: str | None
    is_vllm: bool

    @property
    def is_llama_cpp(self) -> bool:
        return self.slots is not None

    @property
    def reserved_tokens(self) -> int:
        """How much of its window a prompt and all but the last token of an answer must leave.

        An echo sends that last token too. llama.cpp and vLLM then need room for the token that they
        generate and one more. SGLang needs room for six, and a gateway may hide that it is SGLang.
        """
        return 3 if self.is_llama_cpp or self.is_vllm else 7

    @property
    def hint(self) -> str:
        """A sentence for errors that a wrong --model may have caused."""
        return f" The server lists {', '.join(self.names[:8])}." if self.names else ""


def describe(client: Client, model: str) -> Served:
    """Reads OpenAI's route `/models` and llama.cpp's `/props`. Either may be absent."""
    props = client.ask_if_offered(f"{client.root}/props")
    if props.get("role") == "router":
        # This makes llama.cpp's router load the model. Only then does /models give its sizes.
        query = urllib.parse.urlencode({"model": model})
        props = client.ask(f"{client.root}/props?{query}", None, client.completion_seconds)
    data = client.ask_if_offered(f"{client.url}/models").get("data")
    listed = [each for each in data if isinstance(each, dict)] if isinstance(data, list) else []
    named = [entry for entry in listed if entry.get("id") == model]
    entry = named[0] if named else listed[0] if len(listed) == 1 else {}
    meta = _part(entry, "meta")
    # llama.cpp accepts any name, so the name alone would not tell its models apart.
    weights = [entry.get("id"), entry.get("root"), props.get("model_path"), *map(meta.get, _SIZES)]
    end_of_text = props.get("eos_token")
    is_renamed = entry and model.split("/")[-1].lower() not in str(entry.get("id")).lower()
    return Served(
        names=tuple(client.quoted(each.get("id")) for each in listed),
        other_name=client.quoted(entry.get("id")) if is_renamed else None,
        digest=digest(client.root, None if props.get("model_path") else model, weights),
        window=first_count(
            _part(props, "default_generation_settings").get("n_ctx"),
            *map(entry.get, ("max_model_len", "context_length")),
            meta.get("n_ctx"),
        ),
        vocabulary_size=first_count(meta.get("n_vocab")),
        slots=first_count(props.get("total_slots")),
        end_of_text=end_of_text if isinstance(end_of_text, str) else None,
        is_vllm=entry.get("owned_by") == "vllm",
    )


def first_count(*values: object) -> int | None:
    return next((value for value in values if type(value) is int and value > 0), None)


def _part(reply: dict[str, Any], key: str) -> dict[str, Any]:
    return reply[key] if isinstance(reply.get(key), dict) else {}
