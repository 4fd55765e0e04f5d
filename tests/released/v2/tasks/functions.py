"""A user's selector and a user's mask."""


def same_ending(items, candidates):
    return [[item[-1] == candidate[-1] for candidate in candidates] for item in items]


def no_labels(query, key, layer, head):
    return (key.index <= query.index) & ~key.is_label
