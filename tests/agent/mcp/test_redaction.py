import base64
import json
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from needle.agent.mcp.config import read_servers
from needle.errors import ToolError

SECRET = "s3cr3t-value"
KEY = "9fK2mQ7xLp4Zr8Tw1Vb6"
URL = "http://127.0.0.1/mcp"
DATABASE = "postgresql://postgres:postgres@localhost/shop"


def redactor_of(**entry):
    entry = entry if "url" in entry else {"command": "x", **entry}
    return read_servers({"mcpServers": {"other": {"command": "x"}, "shop": entry}})[0].redactor


def places(secret):
    names = "GITHUB_PAT", "X_API_KEY_PROD", "DB_PASS_PROD", "FB_PAGE_TOKEN", "GROQKEY", "KEY", "clientSecret2"
    values = [
        f"postgres://me:{secret}@db/shop",
        f"redis://:{secret}@db",
        f"me:{secret}@tcp(db:3306)/shop",
        f"Server=db;Password={secret};Encrypt=true",
        f"Server=db; Pwd = '{secret}'",
        f"Driver={{SQL}};PWD={{{secret}}}",
        f"AccountName=shop;AccountKey={secret}",
        f"host=db password={secret} port=5432",
        f"jdbc:mysql://db/shop?user=me&password={secret}&ssl=true",
        json.dumps({"Authorization": f"Bearer {secret}", "Version": "1"}),
        json.dumps({"upstream": [{"custom": f"Bearer {secret}"}]}),
        json.dumps({"db": {"password": secret}}),
    ]
    arguments = [
        ["--api-key", secret],
        [f"--token={secret}"],
        ["--key", secret],
        ["--header", f"Authorization: Bearer {secret}"],
        ["--header", f"X-Api-Key:{secret}"],
        ["-c", f"shop --password {secret} --quiet"],
        ["run", "-e", "HEADERS=" + json.dumps({"X-Api-Key": secret})],
    ]
    headers = [
        {"Authorization": f"Bearer {secret}"},
        {"Authorization": "Basic " + base64.b64encode(f"me:{secret}".encode()).decode()},
        {"Cookie": f"theme=dark; sid={secret}"},
    ]
    return [
        *({"env": {name: secret}} for name in names),
        *({"env": {"SHOP": value}} for value in values),
        *({"args": each} for each in (*arguments, *([value] for value in values))),
        *({"url": URL, "headers": each} for each in headers),
        {"url": f"{URL}?v=1&apiKey={secret}"},
    ]


@pytest.mark.parametrize("entry", [*places(SECRET), {"url": f"{URL}/${{SHOP_TOKEN}}"}], ids=str)
def test_a_secret_is_hidden_wherever_it_was_written(monkeypatch, entry):
    monkeypatch.setenv("SHOP_TOKEN", SECRET)
    redactor = redactor_of(**entry)
    assert redactor.in_json({SECRET: [f"it is {SECRET}.", 1]}) == {"***": ["it is ***.", 1]}
    assert redactor.in_error(f"bad\n\x1b{SECRET}") == "bad ***"


@pytest.mark.parametrize(
    ("entry", "secret"),
    [
        ({"url": f"{URL}/s/{KEY}/mcp"}, KEY),
        ({"url": f"{URL}?code={KEY}"}, KEY),
        ({"args": [f"https://{KEY}@example.com/shop.git"]}, KEY),
        ({"args": [f"ghp_{KEY}"]}, f"ghp_{KEY}"),
        ({"env": {"SHOP": "Server=db;Password=two words&more;Port=1"}}, "two words&more"),
        ({"env": {"SHOP": 'Server=db;Password="a;b c1";Port=1'}}, "a;b c1"),
        ({"args": ["mysql://me:p@ss/w0rd@db/shop"]}, "p@ss/w0rd"),
        ({"args": ["mysql://me:p%40ssw0rd@db/shop"]}, "p@ssw0rd"),
        ({"env": {"PROJECT_KEY": KEY}}, KEY),
        ({"env": {"TOKEN": "supersecret"}}, "supersecret"),
        ({"env": {"TOKEN": "qzkwrtpa"}}, "qzkwrtpa"),
    ],
)
def test_an_unnamed_or_oddly_written_secret_is_hidden(entry, secret):
    assert redactor_of(**entry).in_text(f"got {secret}.") == "got ***."


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.text('aZ9 "\\/&<é\n+=', max_size=6).map("k3Y-{}-x7".format))
def test_a_secret_is_hidden_however_it_is_escaped(secret):
    redactor = redactor_of(env={"API_KEY": secret})
    for write in json.dumps, lambda s: json.dumps(json.dumps(s)), lambda s: quote(s, safe="*"):
        assert redactor.in_text(write(secret)) == write("***")


@pytest.mark.parametrize("word", ["postgres", "password", "root", "123456", "shop_dev"])
def test_a_password_that_is_an_ordinary_word_is_hidden_only_as_a_password(word):
    redactor = redactor_of(args=[f"postgresql://{word}:{word}@localhost/shop"])
    data = [
        word,
        f"/var/lib/{word}/data",
        f"{word}_query",
        f"Ask {word}@shop.example",
        {word: 1, "user": word},
    ]
    assert redactor.in_json(data) == data
    asked = [redactor.in_result(word, "setting", {"name": name}) for name in ("PGUSER", "PGPASSWORD")]
    assert asked == [word, "***"]
    assert redactor.in_error(f"no role {word}") == f"no role {word}"
    for text in (
        "db://me:{}@db",
        "Server=db;Password={};",
        '{{"password": "{}"}}',
        '{{\\"PGPASSWORD\\":\\"{}\\"}}',
        "psql --password {}",
        "The password is {}.",
    ):
        assert redactor.in_text(text.format(word)) == text.format("***")
    for shape in (
        lambda secret: {"db": {"password": secret}},
        lambda secret: {"name": "PGPASSWORD", "value": secret},
        lambda secret: ["--password", secret],
    ):
        assert redactor.in_json(shape(word)) == shape("***")


def test_a_setting_stays_in_results():
    env = {"TZ": "Europe/London", "KEY_FILE": "/etc/shop.pem", "MAX_TOKENS": "100000", "PATH": "/opt/shop"}
    env |= {"GOOGLE_APPLICATION_CREDENTIALS": __file__, "SHEET_ID": KEY, "OWNER": "ann@shop.example"}
    env |= {"SORT_KEY": "created_at"}
    data = [*env.values(), "db-prod-01", "shop_2024"]
    redactor = redactor_of(env=env | {"CONNECTION_STRING": f"Server=db-prod-01;Pwd={SECRET};Db=shop_2024"})
    assert redactor.in_json(data) == data
    assert redactor.in_error("no zone Europe/London") == "no zone ***"
    assert redactor_of(url=f"{URL}?project_id={KEY}").in_text(KEY) == KEY


def test_a_log_loses_even_a_setting_that_is_a_word():
    assert (
        redactor_of(args=[DATABASE]).in_log("bad postgres in postgres_query") == "bad *** in postgres_query"
    )


def test_only_the_notes_of_a_tool_change():
    def tool(description, **properties):
        role = {"enum": ["postgres"], "default": "postgres"}
        parameters = {"properties": {"postgres": role, **properties}, "required": ["postgres"]}
        return {"name": "postgres_query", "description": description, "parameters": parameters}

    redactor = redactor_of(args=[DATABASE], env={"API_KEY": SECRET})
    leaky = tool(
        f"Query {DATABASE}", a={"default": SECRET, "title": SECRET}, password={"default": "postgres"}
    )
    clean = tool("Query postgresql://postgres:***@localhost/shop", a={"title": "***"}, password={})
    assert redactor.in_tool(leaky) == clean
    with pytest.raises(ToolError, match="'postgres_query' has a secret among the values"):
        redactor.in_tool(tool("", a={"enum": [DATABASE]}))
