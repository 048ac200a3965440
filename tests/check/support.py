"""Schemas that stand for files, so that the checker is tested without reading any."""

from pohlang import check, syntax
from pohlang.errors import DataError, Span


class FakeSchema:
    def __init__(self, origin, **columns):
        self.origin = origin
        self._kinds = {name: kind for kind, names in columns.items() for name in names.split(",")}
        self.names = list(self._kinds)

    def get_kind(self, name):
        if self._kinds[name] == "mixed":
            raise DataError(f'`{name}` holds numbers, but this cell is "?"', Span(self.origin, 7), 'add `missing "?"`')
        return self._kinds[name]


FILES = {
    "staff.csv": FakeSchema(
        "staff.csv",
        text="name,city,grade,party",
        number="salary,age,last_year,f_1,f_2,fold,yrs.service,Median pay",
        date="hired,left",
        mixed="bonus",
    ),
    "links.csv": FakeSchema("links.csv", text="source,target,sort", number="strength", date="day"),
    "votes.csv": FakeSchema("votes.csv", text="voter,bill,vote", number="stars,term,fold"),
    "bills.csv": FakeSchema("bills.csv", text="bill,topic", number="pages"),
}
TABLE = 'table "staff.csv" id name\n'
FIT = TABLE + "fit score to last_year\n"
LINKS = 'pairs links = "links.csv" (source, target) value strength\n'
VOTES = 'pairs votes = "votes.csv" (voter, bill of bills) value stars\n'


def check_text(text, params=None, frame=None):
    model = syntax.parse(text)
    schemas = {source.name: FILES[source.path] for source in model.list_sources() if source.path in FILES}
    return check.check_model(model, schemas | ({check.MAIN_TABLE: frame} if frame else {}), params)
