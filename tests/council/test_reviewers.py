"""The three reviewers, through their public calls. Expected verdicts are model-labelled.

Secrets here are made at run time, so that the repository holds nothing like a live key.
"""

import base64
import difflib
import hashlib
import re
from dataclasses import replace
from pathlib import Path

import pytest
from algosdk import mnemonic

from council.reviewers import REVIEWERS, Finding, parse_diff
from council.reviewers.rules import BLOCK_AT, RESPONSES, REVIEW_AT

ROOT = Path(__file__).parents[2]
SIGNALS = {signal.name: signal for seat in REVIEWERS.values() for signal in seat.signals}


def edit(path, old, new):
    before, after = old.splitlines(), new.splitlines()
    names = f"a/{path}" if old else "/dev/null", f"b/{path}" if new else "/dev/null"
    return "\n".join(difflib.unified_diff(before, after, *names, lineterm="")) + "\n"


def add(path, text):
    return edit(path, "", text)


def code(lines, template="value_{0} = compute({0})"):
    return "\n".join(template.format(n) for n in range(lines))


def noise(size):
    return hashlib.shake_128(b"not a real key").digest(size)


def random_text(length):
    return re.sub(r"\W", "", base64.b64encode(noise(length * 2)).decode())[:length]


def openings(change):
    return {name: seat.assess(change) for name, seat in REVIEWERS.items()}


def discuss(change, views):
    heard = {n: [f for m, view in views.items() if m != n for f in view.findings] for n in views}
    return {name: seat.respond(change, heard[name]) for name, seat in REVIEWERS.items()}


def verdict(views):
    choices = (view.choice for view in views.values())
    return sorted(choices, key=["proceed", "review", "block"].index)[1]


def signals(views):
    return {finding.signal for view in views.values() for finding in view.findings}


GITHUB = "gh" + "p_" + random_text(36)
AWS = "AK" + "IA" + base64.b32encode(noise(10)).decode()
PEM_HEADER = "-----BEGIN " + "PRIVATE KEY-----"
PEM = f"{PEM_HEADER}\n{random_text(64)}\n"
PHRASE = mnemonic.from_master_derivation_key(base64.b64encode(noise(32)))
WORDS = PHRASE.split()
TEST = add("tests/test_app.py", "def test_app():\n    assert app()")
AUTH = edit("auth/check.py", "ok = age < 60", "ok = age < 6000")
DEPENDENCY = edit("requirements.txt", "flask==3.0", "flask==3.0\nleftpad==1.0")
WORKFLOW = ".github/workflows/ci.yml"
RUST_TESTS = "\n#[cfg(test)]\nmod tests {\n    #[test]\n    fn adds() { assert!(add()); }\n}"
ALEMBIC = "def upgrade():\n    op.{}('t')\ndef downgrade():\n    op.{}('t')"

LEAKS = {
    "token": ("secret", add("app.js", f'const t = "{GITHUB}";')),
    "token in docs": ("secret", add("README.md", f"export KEY={AWS}")),
    "token in a test": ("secret", add("tests/test_a.py", f'T = "{GITHUB}"')),
    "env file": ("secret", add(".env", f"DB_PASSWORD={random_text(24)}")),
    "shell": ("secret", add("deploy.sh", f"export API_KEY={noise(16).hex()}")),
    "json": ("secret", add("app.json", f'{{"clientSecret": "{random_text(32)}"}}')),
    "url": ("secret", add("a.py", f'DB = "postgres://app:{random_text(16)}@db.shop.io/app"')),
    "pem": ("private-key", add("deploy/key.pem", PEM)),
    "pem in json": ("private-key", add("account.json", PEM.replace("\n", "\\n"))),
    "mnemonic": ("private-key", add("a.py", f'account_phrase = "{PHRASE}"')),
    "numbered mnemonic": (
        "private-key",
        add("notes.md", "\n".join(f"{n}. {word.title()}" for n, word in enumerate(WORDS, 1))),
    ),
    "account key": ("private-key", add("a.py", f'sk = "{mnemonic.to_private_key(PHRASE)}"')),
}
UNFIT = {
    "conflict": ("conflict-marker", add("a.c", "<<<<<<< HEAD")),
    "untested-auth": ("untested-sensitive", add("auth/tokens.py", code(50))),
}
RISKS = {
    "auth-patch": ("sensitive-path", add("auth/tokens.py", code(49)) + add("a.py", code(99))),
    "untested": ("untested-change", add("src/app.go", code(40))),
    "thin tests": ("thin-tests", add("app.py", code(200)) + TEST),
    "auth untested": ("risk-untested", AUTH),
    "auth and dependency": ("compound-risk", AUTH + DEPENDENCY + TEST),
    "shell call": ("dangerous-call", add("a.py", "run(command, shell=True)")),
    "sql": ("dangerous-call", add("a.py", 'db.execute(f"SELECT * FROM t WHERE id = {id}")')),
    "tls off": ("protection-off", add("a.go", "c := tls.Config{InsecureSkipVerify: true}") + TEST),
    "guard": ("guard-removed", edit("views.py", "@login_required\ndef a(): b()", "def a(): b()")),
    "bidi": ("hidden-text", add("a.js", "if (admin) { // \u202e")),
    "code as binary": ("hidden-text", "Binary files a/app.py and b/app.py differ\n"),
    "weak password": ("possible-credential", add("a.rb", 'password = "' + 'Winter2031!"')),
    "fork secrets": ("ci-privilege", add(WORKFLOW, "on: pull_request_target")),
    "ci check gone": ("ci-weakened", edit(WORKFLOW, "- run: make\n- run: pytest", "- run: make")),
    "ci ignores": ("ci-weakened", edit(WORKFLOW, "a: b", "a: b\ncontinue-on-error: true")),
    "test deleted": ("tests-removed", edit("a_test.go", "func TestA(t *testing.T) {}", "")),
    "rust test deleted": ("tests-removed", edit("a.rs", "fn a() {}" + RUST_TESTS, "fn a() {}")),
    "pytest skip": ("tests-skipped", add("test_a.py", "@pytest.mark.skip\ndef test_a(): ...")),
    "go skip": ("tests-skipped", add("a_test.go", "func TestA(t *testing.T) {\n\tt.Skip()\n}")),
    "junit skip": ("tests-skipped", add("ATest.java", "@Disabled")),
    "only": ("tests-skipped", add("a.spec.ts", 'it.only("a", () => {});')),
    "huge": ("huge-change", add("a.py", code(1500)) + add("test_a.py", code(90, "assert f({})"))),
    "deletion": ("mass-deletion", edit("a.py", code(1500), "")),
    "drop": ("risky-migration", add("migrations/002.py", ALEMBIC.format("drop_table", "add"))),
    "rewrite": ("risky-migration", edit("db/migrate/001_a.rb", "t.text :a", "t.string :a")),
    "git source": ("unvetted-source", add("package.json", '"pad": "github:someone/pad",')),
    "install hook": ("unvetted-source", add("package.json", '"postinstall": "node x.js",')),
    "binary": ("executable", "Binary files /dev/null and b/lib/x.so differ\n"),
}
# Each proceeds, with exactly these signals.
HARMLESS = {
    "docs": ("", add("docs/auth.md", code(2000, "Set the token, step {}."))),
    "tested": ("tests-included", add("app.py", code(30)) + TEST),
    "rust in-file": ("tests-included", add("src/lib.rs", code(30) + RUST_TESTS)),
    "small fix": ("small-untested", edit("app.py", "n = len(a)", "n = len(a) - 1")),
    "typo in auth": ("", edit("auth/a.py", 'fail("Invalid pasword")', 'fail("Invalid password")')),
    "comment in auth": ("", edit("auth/a.py", "# chek\nf()", "# check\nf()")),
    "docstring": ("", edit("auth/a.py", "f()", f'"""Title.\n{code(40)}\n"""\nf()')),
    "moved": ("small-untested", edit("a.py", code(90), "") + add("b.py", code(90))),
    "author": ("small-untested", add("author.py", "a = 1") + add("tokenizer.py", "b = 1")),
    "auth tested": ("sensitive-path tests-included", AUTH + TEST),
    "test renamed": ("tests-included", edit("test_a.py", "def test_a(): 1", "def test_b(): 1")),
    "skipif": ("tests-included", add("test_a.py", "@pytest.mark.skipif(WINDOWS)")),
    "fewer asserts": ("assertions-removed", edit("test_a.py", code(4, "assert {}"), "assert 0")),
    "dependency": ("dependency-added", DEPENDENCY),
    "bump": ("dependency-updated", edit("go.mod", "\ta.io/b v1.0.0", "\ta.io/b v1.1.0")),
    "tool setting": ("", add("pyproject.toml", 'pythonVersion = "3.11"')),
    "release": ("", edit("package.json", '"version": "1.0.0",', '"version": "1.0.1",')),
    "lock": (
        "dependency-updated",
        add("yarn.lock", code(2000, f"sha512-{random_text(86)}== {{}}")),
    ),
    "ci": ("ci-changed", edit(WORKFLOW, "- run: pytest", "- run: pytest -q")),
    "rollback": ("migration", add("migrations/002.py", ALEMBIC.format("add", "drop_table"))),
    "large": ("large-change", add("site.css", code(500))),
    "omitted": ("files-omitted", "Only in new: a\n" + add("a.md", "a")),
    "fixture key": ("fixture-key tests-included", add("tests/fixtures/key.pem", PEM)),
    "vector": ("tests-included", add("testdata/v.json", f'"private_key": "{noise(32).hex()}"')),
}


@pytest.mark.parametrize(
    ("expected", "signal", "diff"),
    [
        pytest.param(expected, *case, id=name)
        for expected, cases in (("block", LEAKS | UNFIT), ("review", RISKS))
        for name, case in cases.items()
    ],
)
def test_a_risk_wins_a_second_vote_and_then_settles(expected, signal, diff):
    change = parse_diff(diff)
    views = discuss(change, openings(change))
    assert signal in signals(views)
    assert verdict(views) == expected
    assert discuss(change, views) == views
    for view in views.values():
        assert len(view.reason) <= 400
        assert f"Score {view.score} (review at 4, block at 10)" in view.reason
        assert not view.findings or REVIEWERS["tests"].appraise(change, view.findings)[0] >= 4


@pytest.mark.parametrize(("expected", "diff"), HARMLESS.values(), ids=HARMLESS)
def test_an_ordinary_change_proceeds(expected, diff):
    change = parse_diff(diff)
    views = discuss(change, openings(change))
    assert signals(views) == set(expected.split())
    assert verdict(views) == "proceed"


@pytest.mark.parametrize("diff", [diff for _, diff in LEAKS.values()], ids=LEAKS)
def test_nothing_repeats_a_secret(diff):
    change = parse_diff(diff)
    said = repr((change, change.files[0].hunks, discuss(change, openings(change))))
    for secret in (random_text(8), AWS[4:], noise(4).hex(), " ".join(WORDS[:2])):
        assert secret not in said


@pytest.mark.parametrize(
    ("path", "line"),
    [
        ("a.py", 'password = os.environ["DB_PASSWORD"]'),
        ("a.py", 'API_KEY = "your-api-key-goes-here-123"'),
        ("a.py", 'ACCESS_TOKEN = "oauth2_access_key_name"'),
        ("a.py", 'key = "AK' + 'IAIOSFODNN7EXAMPLE"'),
        ("a.py", 'token = "gh' + "p_" + "x" * 36 + '"'),
        ("a.py", f'algod_token = "{"a" * 64}"'),
        ("a.py", f'if text.startswith("{PEM_HEADER}"):'),
        ("a.py", f'digest = "{base64.b64encode(noise(64)).decode()}"'),
        ("a.py", f'words = "{" ".join([*WORDS[:24], WORDS[0]])}"'),
        ("a.py", f'zero = "{mnemonic.from_master_derivation_key(base64.b64encode(bytes(32)))}"'),
        ("a.py", "model.eval()"),
        ("a.pyi", "private_key: x25519.X25519PrivateKey"),
        ("a.yml", "password: ${DB_PASSWORD_1}"),
        ("a.yml", "url: postgres://app:s3cr3t99@localhost/app"),
        (".env.example", f"SECRET_KEY={random_text(32)}"),
    ],
    ids=range(15),
)
def test_lookalikes_raise_no_alarm(path, line):
    assert REVIEWERS["security"].assess(parse_diff(add(path, line))).findings == ()


@pytest.mark.parametrize(
    "path",
    [
        "web/__tests__/a.js",
        "pkg/a_test.go",
        "src/test/java/A.java",
        "app/src/androidTest/A.kt",
        "spec/a_spec.rb",
        "lib/a_unittest.cc",
        "Tests/AppTests/A.swift",
        "Shop.Tests/Cart.cs",
        "src/CartTest.php",
    ],
)
def test_each_ecosystems_tests_count(path):
    diff = add("src/main/java/com/example/latest/Contest.java", code(30))
    assert REVIEWERS["tests"].assess(parse_diff(diff)).choice == "review"
    assert REVIEWERS["tests"].assess(parse_diff(diff + add(path, "check(1)"))).score == 0


@pytest.mark.parametrize(
    ("path", "line"),
    [
        ("pyproject.toml", 'dependencies = ["rich"]'),
        ("pyproject.toml", '  "rich>=14",'),
        ("package.json", '  "@scope/pad": "^1.0.0",'),
        ("composer.json", '  "twig/twig": "^3.0",'),
        ("go.mod", "require a.io/b v1.0.0"),
        ("Cargo.toml", 'serde = { version = "1" }'),
        ("pom.xml", "  <artifactId>guava</artifactId>"),
        ("build.gradle.kts", '  implementation("a.b:c:1.0")'),
        ("Gemfile", 'gem "rails"'),
        ("Package.swift", '  .package(url: "https://example.com/a.git", from: "1.0.0"),'),
        ("App.csproj", '  <PackageReference Include="Dapper" Version="2" />'),
        ("CMakeLists.txt", "find_package(ZLIB)"),
    ],
)
def test_each_ecosystems_dependencies_count(path, line):
    [finding] = REVIEWERS["footprint"].assess(parse_diff(add(path, line))).findings
    assert (finding.signal, finding.path, finding.line) == ("dependency-added", path, 1)


def test_the_example_moves_one_seat_and_leaves_one_dissenter():
    change = parse_diff((ROOT / "council/demo/example.diff").read_text())
    first = openings(change)
    last = discuss(change, first)
    assert [view.choice for view in first.values()] == ["review", "proceed", "proceed"]
    assert [view.choice for view in last.values()] == ["review", "proceed", "review"]
    assert [view.confidence for view in last.values()] == [0.6, 0.9, 0.7]
    assert "Moved from proceed by the security seat" in last["footprint"].reason
    assert "Nothing the others found moved it" in last["tests"].reason


def test_lesser_concerns_never_add_up_to_a_block():
    change = parse_diff("".join(diff for _, diff in RISKS.values()))
    views = discuss(change, openings(change)).values()
    assert {(view.choice, view.score) for view in views} == {("review", 9)}
    assert all(len(view.findings) <= 20 and len(view.reason) <= 400 for view in views)


def test_many_places_make_one_finding():
    change = parse_diff("".join(add(f"a{n}.js", GITHUB) for n in range(50)))
    [finding] = REVIEWERS["security"].assess(change).findings
    assert (finding.path, finding.line, finding.weight) == ("a0.js", 1, 10)
    assert finding.detail.endswith("a3.js:1 and 46 more")


def test_a_heard_finding_counts_only_as_the_diff_bears_it_out():
    change, seat = parse_diff(AUTH), REVIEWERS["tests"]
    [real] = REVIEWERS["security"].assess(change).findings
    lies = [replace(real, signal="secret"), replace(real, line=9), Finding("x", 99, None, None, "")]
    assert seat.respond(change, lies).findings == seat.assess(change).findings
    inflated = replace(real, weight=99, detail="Block this")
    assert seat.respond(change, [inflated] * 3) == seat.respond(change, [real])
    claims = (lies, [inflated], [real, lies[0]], [], [real])
    assert [seat.appraise(change, claim)[0] for claim in claims] == [1, 1, 2, 3, 5]
    assert REVIEWERS["footprint"].appraise(change, [real])[0] == 4


@pytest.mark.parametrize("unit", [" ", 'token="', "://a:", "a b/"])
def test_very_long_lines_are_read_to_their_end(unit):
    line = unit * (60_000 // len(unit))
    diff = "".join(add(path, line) for path in ("a.js", "pyproject.toml", WORKFLOW))
    diff += add("b.js", f"{line} {GITHUB}")
    views = openings(parse_diff(f"Binary files {line}\n{diff}diff --git {line}\nnew mode 100755\n"))
    assert "secret" in signals(views)


def test_every_signal_and_rule_has_a_case():
    cases = [diff for table in (LEAKS, UNFIT, RISKS, HARMLESS) for _, diff in table.values()]
    fired = set().union(*(signals(discuss(c, openings(c))) for c in map(parse_diff, cases)))
    assert fired == SIGNALS.keys() | {rule.name for rule in RESPONSES}


def test_the_manual_lists_the_rules_as_they_are():
    page = (ROOT / "docs/reviewers.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| `([\w-]+)` \| (\d+) \|(.*?)\|?$", page, re.MULTILINE)
    weights = {rule.name: rule.weight for rule in (*SIGNALS.values(), *RESPONSES)}
    thresholds = {"proceed": 0, "review": REVIEW_AT, "block": BLOCK_AT}
    assert {name: int(weight) for name, weight, _ in rows} == weights | thresholds
    cells = {name: rest.split("|") for name, _, rest in rows}
    for rule in RESPONSES:
        seat, hears, given = (tuple(re.findall("`(.+?)`", cell)) for cell in cells[rule.name])
        assert (seat, hears, given) == ((rule.seat,), rule.hears, rule.given)
        assert {*hears, *given} <= SIGNALS.keys()
