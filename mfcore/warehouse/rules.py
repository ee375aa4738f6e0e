"""Rules, from their files and the items table."""

import hashlib
from dataclasses import fields

import duckdb
import polars as pl

from mfcore.data.dataset import Dataset
from mfcore.errors import InputError
from mfcore.ranking import MAIN
from mfcore.ranking.caps import check_columns
from mfcore.ranking.rules import ListPlan, Rules
from mfcore.sources.items import read_id_columns
from mfcore.sql import Connection
from mfcore.warehouse.keys import is_not_forgotten
from mfcore.warehouse.rule_settings import ListRules, RuleSettings
from mfcore.warehouse.sent import resting_pairs


def read_rule_files(settings: ListRules, encoding: str) -> Rules:
    def item_ids(path: str) -> pl.Series:
        return read_id_columns(path, encoding, ("item_id",))["item_id"]

    return Rules(
        block=item_ids(settings.block) if settings.block else (),
        allow=item_ids(settings.allow) if settings.allow else None,
        exclude=read_id_columns(settings.exclude, encoding, ("user_id", "item_id")) if settings.exclude else None,
    )


def check_rule_files(settings: RuleSettings, encoding: str) -> None:
    """Raise what is wrong with the files of any list."""
    for rules in settings.rules_by_list().values():
        read_rule_files(rules, encoding)


def load_lists(
    connection: Connection, settings: RuleSettings, top_n: int, encoding: str, dataset: Dataset
) -> dict[str, ListPlan]:
    """Return the plan of every list, in the order in which they are made."""
    dataset = dataset.with_whole_catalogue()
    plans = {}
    for name, given in settings.rules_by_list().items():
        try:
            rules = load_rules(connection, given, encoding, dataset, name)
        except InputError as error:
            raise error if name == MAIN else InputError(f"The list {name}: {error}") from None
        plans[name] = ListPlan(rules, settings.length_of(name, top_n), tuple(given.apart_from))
    return plans


def load_rules(connection: Connection, settings: ListRules, encoding: str, dataset: Dataset, name: str = MAIN) -> Rules:
    """Turn one list's settings into `Rules`.

    All the rules on items become one allow list. The blocked items are named too, as they must not be given as reasons.
    """
    dataset = dataset.with_whole_catalogue()
    files, items = read_rule_files(settings, encoding), dataset.items
    check_columns(settings.max_per, dataset.catalogue)
    allowed = files.allowed(items) & (dataset.ratings.by_user.column_counts >= settings.min_ratings)
    if settings.item_condition:
        allowed &= Rules(allow=_matching_items(connection, settings.item_condition)).allowed(items)
    # A shelf such as new arrivals may well be empty for a while, and that must not hold up the other lists.
    if not allowed.any() and name == MAIN:
        raise InputError(
            "The rules leave no item to recommend. Check --allow, --block, --item-condition and --min-ratings."
        )
    excluded = [resting_pairs(connection, name, settings.rest_days)] if settings.rest_days else []
    if files.exclude is not None:
        excluded.append(files.exclude.filter(is_not_forgotten(connection, files.exclude["user_id"])))
    return Rules(
        block=items.values.filter(~Rules(block=files.block).allowed(items)),
        allow=items.values.filter(allowed),
        exclude=pl.concat(excluded).unique().sort(pl.all()) if excluded else None,
        catalogue=dataset.catalogue,
        **settings.model_dump(include={"keep_seen", "only_seen", "max_per", "variety", "new_slots"}),
    )


def notes_on_ineffective_rules(
    settings: RuleSettings, plans: dict[str, ListPlan], encoding: str, dataset: Dataset
) -> list[str]:
    """Return a note for each file whose ids match no item, as they may be misspelt, and for each empty list."""
    notes = []
    for name, given in settings.rules_by_list().items():
        rules, matches = plans[name].rules, {}
        if given.block:
            matches[given.block] = len(rules.block) > 0
        if (pairs := read_rule_files(ListRules(exclude=given.exclude), encoding).exclude) is not None:
            matches[given.exclude] = bool(Rules(allow=pairs["item_id"]).allowed(dataset.items).any())
        notes += [f"No id in {path} matches an item, so it has no effect." for path, hit in matches.items() if not hit]
        if not len(rules.allow):
            notes.append(f"The rules of the list {name} leave no item, so it is empty.")
    return list(dict.fromkeys(notes))


def lists_digest(plans: dict[str, ListPlan]) -> str:
    """Return a digest of the plans from `load_lists`, without the catalogue, which has its own."""
    digest = hashlib.sha256()
    for name, plan in plans.items():
        values = [getattr(plan.rules, field.name) for field in fields(Rules) if field.name != "catalogue"]
        for value in (name, plan.n, plan.apart_from, *values):
            whole = pl.DataFrame(value).write_csv() if isinstance(value, pl.Series | pl.DataFrame) else value
            digest.update(repr(whole).encode())
    return digest.hexdigest()


def _matching_items(connection: Connection, condition: str) -> pl.Series:
    items = connection.table("items")
    try:
        return pl.DataFrame(items.filter(condition).select("item_id"))["item_id"]
    except duckdb.Error as error:
        cause = str(error).splitlines()[0]
        raise InputError(
            f"--item-condition failed: {cause} The items' columns are: {', '.join(items.columns)}."
        ) from None
