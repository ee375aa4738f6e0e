"""Rules, from their files and the items table."""

import hashlib

import duckdb
import polars as pl

from mfcore.data.ratings import Ratings
from mfcore.errors import InputError
from mfcore.ranking.rules import Rules
from mfcore.sources.items import read_id_columns
from mfcore.sql import Connection
from mfcore.warehouse.keys import without_forgotten
from mfcore.warehouse.rule_settings import ListRules, RuleSettings


def read_rule_files(settings: ListRules, encoding: str) -> Rules:
    def item_ids(path: str) -> pl.Series:
        return read_id_columns(path, encoding, ("item_id",))["item_id"]

    return Rules(
        item_ids(settings.block) if settings.block else (),
        item_ids(settings.allow) if settings.allow else None,
        read_id_columns(settings.exclude, encoding, ("user_id", "item_id")) if settings.exclude else None,
        settings.keep_seen,
    )


def check_rule_files(settings: RuleSettings, encoding: str) -> None:
    """Raise what is wrong with the files of any list."""
    for rules in settings.rules_by_list().values():
        read_rule_files(rules, encoding)


def idle_rules(settings: RuleSettings, rules: Rules, ratings: Ratings) -> list[str]:
    """A note for each file whose ids match no item, as they may be spelt another way. Rules are from `load_rules`."""
    excluded = () if rules.exclude is None else rules.exclude["item_id"]
    matches = {settings.block: len(rules.block), settings.exclude: Rules(allow=excluded).allowed(ratings.items).sum()}
    return [
        f"No id in {path} matches an item, so it has no effect."
        for path, count in matches.items()
        if path and not count
    ]


def load_rules(connection: Connection, settings: RuleSettings, encoding: str, ratings: Ratings) -> Rules:
    """All the rules on items become one allow list. The blocked ones are also kept apart, as they are no reasons."""
    rules = read_rule_files(settings, encoding)
    allowed = rules.allowed(ratings.items) & (ratings.by_user.column_counts >= settings.min_ratings)
    if settings.item_condition:
        allowed &= Rules(allow=_matching_items(connection, settings.item_condition)).allowed(ratings.items)
    if not allowed.any():
        raise InputError(
            "The rules leave no item to recommend. Check --allow, --block, --item-condition and --min-ratings."
        )
    exclude = rules.exclude
    if exclude is not None:
        exclude = exclude.filter(without_forgotten(connection, exclude["user_id"])).unique().sort(pl.all())
    ids = ratings.items.values
    blocked = ids.filter(~Rules(block=rules.block).allowed(ratings.items))
    return Rules(block=blocked, allow=ids.filter(allowed), exclude=exclude, keep_seen=settings.keep_seen)


def rules_digest(rules: Rules) -> str:
    """Of rules from `load_rules`."""
    text = (
        rules.allow.to_frame().write_csv(),
        rules.block.to_frame().write_csv(),
        rules.exclude is not None and rules.exclude.write_csv(),
        rules.keep_seen,
    )
    return hashlib.sha256(repr(text).encode()).hexdigest()


def _matching_items(connection: Connection, condition: str) -> pl.Series:
    items = connection.table("items")
    try:
        return pl.DataFrame(items.filter(condition).select("item_id"))["item_id"]
    except duckdb.Error as error:
        cause = str(error).splitlines()[0]
        raise InputError(
            f"--item-condition failed: {cause} The items' columns are: {', '.join(items.columns)}."
        ) from None
