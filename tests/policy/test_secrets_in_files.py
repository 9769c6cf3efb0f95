"""Everyday formats, through every view. `§` marks the value, and nothing else may change."""

import base64
import random
import re
import textwrap

import pytest
from faker import Faker

from tests.support import secrets, views
from tests.support.masked import last_text, text_of

PLACEHOLDER = re.compile(r"ZDRSECRET_[0-9a-f]{16}")
RANDOM = secrets.made_up()
USUAL = ["Otterbrook24!", "maple_orbit_41", RANDOM]
AWKWARD = ["maple_orbit", "mapleorbit", "MapleOrbit", "Otter(brook24", "otter,brook24", "Ot.ter*7x"]

# Where only a value can stand, any value is found.
SETTINGS = [
    (".env", "PORT=80\nDB_PASSWORD=§\nDEBUG=1"),
    (".env", "\ufeffDB_PASSWORD=§\r\nJWT_SECRET=§ # for now\r\n# OLD_PASSWORD=§\r\n"),
    (".env.local", 'export SMTP_PASS="§"'),
    ("app/application.properties", "spring.datasource.password=§\nmail.password = §"),
    ("compose.yml", "db:\n  environment:\n    POSTGRES_PASSWORD: §\n    TZ: UTC"),
    ("compose.yml", "db:\n  environment:\n    - MYSQL_ROOT_PASSWORD=§\n    - 'B_PASSWORD=§'"),
    ("compose.yml", "    POSTGRES_PASSWORD: ${DB_PASS:-§}\n    B_PASSWORD: ${X:-§}"),
    ("compose.yml", "    DSN: ${DB_PASS:-§}"),
    ("application.yml", "datasource:\n  password: ${DB_PW:§}"),
    ("pod.yaml", "env:\n  - name: DB_PASSWORD\n    value: §\n  - name: MODE\n    value: blue_42x"),
    ("pod.yaml", 'env:\n- value: "§"\n  name: DB_PASSWORD\n- value: blue_42x\n  name: MODE'),
    ("a.yml", "admin_passwort: §\nmot_de_passe: §\ndb_senha: §"),
    ("a.yml.j2", "url: mysql://{{ user }}:§@localhost/shop"),
    (
        "key.xml",
        "<masterKey a:b='true'>\n  <!-- Not encrypted. -->\n  <value>§</value>\n</masterKey>",
    ),
    ("task.json", '[{\n  "name": "DB_PASSWORD",\n  "value": "§"\n}]'),
    ("task.json", '[{"name": "API_KEY", "value": "§"}, {"name": "A", "value": "blue_42x"}]'),
    ("web.config", '<add key="SmtpPassword" value="§" />'),
    ("settings.xml", "<server>\n  <password>§</password>\n</server>"),
    ("core-site.xml", "  <name>db.password</name>\n  <value>§</value>"),
    (
        "Info.plist",
        "<key>ApiKey</key>\n<string>§</string>\n<key>A</key>\n<string>blue_42x</string>",
    ),
    ("appsettings.json", '{"Default": "Server=db;Password=§;Encrypt=true"}'),
    ("appsettings.json", '{"Default": "Host=db;Username=app;Password=§"}'),
    ("Db.cs", 'var text = "Pwd=§;Server=db";'),
    ("values.yaml", "auth:\n  password:\n    value: §\n  user: blue_42x"),
    ("values.yaml", "passwords:\n  admin: §\n  reader: §\nmode: blue_42x"),
    ("values.yaml", "db:\n  password: >-\n    §\n  user: blue_42x"),
    ("app.ini", "[database]\nPASSWD = §\n[passwords]\nadmin = §\n[other]\nmode = blue_42x"),
    ("config.toml", '[db]\npassword = "§"'),
    ("prod.tfvars", 'db_password = "§"'),
    ("Dockerfile", "ENV DB_PASSWORD=§\nARG NPM_TOKEN=§"),
    ("config.yml", "url: postgres://app:§@db:5432/shop\ncache: redis://:§@cache"),
    ("main.go", 'dsn := "app:§@tcp(db:3306)/shop"'),
    ("a.properties", "url=jdbc:oracle:thin:scott/§@db:1521/x"),
    ("init.sql", "CREATE USER 'app'@'%' IDENTIFIED BY '§';"),
    ("init.sql", "ALTER ROLE app WITH LOGIN PASSWORD '§';\ncreate user b with password '§';"),
    ("run.sh", "mysql -u root -p§ shop\nmysqldump -p'§' shop | gzip"),
    ("run.sh", "sshpass -p § ssh a\nredis-cli -h a -a § ping\ndocker login -u a -p § b"),
    ("run.sh", "PGPASSWORD=§ psql -h db\ndocker run -e DB_PASSWORD=§ app"),
    ("run.sh", "curl -u admin:§ localhost\necho 'root:§' | chpasswd"),
    ("compose.yml", 'test: ["CMD", "mysqladmin", "ping", "-uroot", "-p§"]'),
    ("compose.yml", "test: ['CMD', 'redis-cli', '-a', '§', 'ping']"),
    ("compose.yml", "command:\n  - redis-cli\n  - -a\n  - §\n  - blue_42x"),
    (".pgpass", "db:5432:shop:app:§\n*:*:*:reader:§"),
]
# Here only the file's name tells.
BY_THE_NAME = [
    (".pgpass", "db:6432:shop:app:§"),
    (".netrc", "machine a.test\n  login ann\n  password §\nmachine b.test login ann password §"),
    ("config/master.key", "§"),
    ("secrets/db_root.txt", "§\n"),
    ("db_password.txt", "§\n"),
    ("redis.conf", "port 6379\nrequirepass §"),
    ("a.yml", "db: {user: ann, password: §}"),
]
# Here a label could stand as well, so a value must look like a password.
CODE_AND_PROSE = [
    ("wp-config.php", "define('DB_PASSWORD', '§');\ndefine( 'AUTH_KEY', '§' );"),
    ("database.php", "'password' => env('DB_PW', '§'),"),
    ("settings.py", 'A = os.environ.get("DB_PASSWORD", "§")\nSECRET_KEY = "§"'),
    ("settings.py", 'connect(user="ann", password="§")\npassword: str = "§"'),
    ("db.ts", "const a = process.env.DB_PASSWORD || '§';\nconst password = env.X ?? '§';"),
    ("database.yml", "password: <%= ENV.fetch('PW') { '§' } %>"),
    ("Db.java", 'source.setPassword("§");\nprops.put("password", "§");'),
    ("variables.tf", 'variable "db_password" {\n  type    = string\n  default = "§"\n}'),
    ("values.yaml", "secrets:\n  stripe: §\n  name: blue_42x\nencryption:\n  key: §"),
    ("secret.yaml", "kind: Secret\nmetadata:\n  name: blue_42x\nstringData:\n  smtp: §"),
    ("run.sh", "tool --password § --user blue_42x\ntool --db-password=§"),
    ("compose.yml", 'command: ["redis-server", "--requirepass", "§", "--port", "blue_42x"]'),
    ("compose.yml", "command:\n  - redis-server\n  - --requirepass\n  - §\n  - blue_42x"),
    ("task.json", '"args": [\n  "--api-key",\n  "§",\n  "blue_42x"\n]'),
    ("notes.md", "The admin password is §.\nLog in with password: §, and change it."),
    ("a.log", "GET /login?user=ann&password=§&next=home"),
]


def cases(samples, values, shown_by):
    return [pytest.param(*sample, values, shown_by, id=sample[1][:50]) for sample in samples]


@pytest.mark.parametrize(
    ("path", "form", "values", "shown_by"),
    cases(SETTINGS, USUAL + AWKWARD, views.EVERY_VIEW)
    + cases(BY_THE_NAME, USUAL + AWKWARD, views.WITH_ITS_NAME)
    + cases(CODE_AND_PROSE, USUAL, views.EVERY_VIEW),
)
def test_the_value_is_taken_and_nothing_else(path, form, values, shown_by):
    wrong = []
    # One at a time, or the first would give the others away.
    for place in (each.start() for each in re.finditer("§", form)):
        marked = form[:place].replace("§", "x") + "§" + form[place + 1 :].replace("§", "x")
        for value in values:
            for view in shown_by:
                sent = PLACEHOLDER.sub("§", last_text(view(path, marked.replace("§", value))))
                wrong += [(view.__name__, sent)] * (sent != text_of(view(path, marked)))
    assert not wrong, wrong[0]


@pytest.mark.parametrize("view", views.EVERY_VIEW)
@pytest.mark.parametrize(
    "form",
    [
        "kind: Secret\ndata:\n  anything: §\n---\nkind: ConfigMap\ndata:\n  a: Ymx1",
        "items:\n- apiVersion: v1\n  data:\n    anything: §\n  kind: Secret\n  type: Opaque",
        '{\n  "data": {\n    "anything": "§"\n  },\n  "kind": "Secret"\n}',
    ],
)
def test_a_kubernetes_secret_and_what_it_decodes_to(form, view):
    step = view("a.yaml", form.replace("§", base64.b64encode(b"Otterbrook24!").decode()))
    assert PLACEHOLDER.sub("§", last_text(step)) == text_of(view("a.yaml", form))
    assert "Otterbrook" not in last_text(step, "It printed Otterbrook24!")


@pytest.mark.parametrize("form", ["DB_PASSWORD='§'", "SECRET_KEY = '§'"])
def test_a_password_managers_values(form):
    choose, signs = random.Random(0), secrets.ALNUM + "!#$%&()*+,-./:;<=>?@[]^_{|}~"
    values = [secrets.made_up(choose, choose.randint(16, 50), signs) for _ in range(300)]
    assert sum(value in last_text(form.replace("§", value)) for value in values) <= 2


@pytest.mark.parametrize(
    ("form", "value"),
    [
        ("DATABASE_URL=postgres://app:§@db:5432/shop", "Ab3/xY9+kLm2"),
        ("url: https://ann:§@git.test/a.git", "/Ab3xY9/kLm2="),
        ("A_PASSWORD='§'", "$ummer-Rain42"),
        ('password: "§"', "$ummer!42"),
    ],
)
def test_a_value_that_looks_like_syntax(form, value):
    assert PLACEHOLDER.sub("§", last_text(form.replace("§", value))) == form


@pytest.mark.parametrize("view", [views.grep_tool, views.grep_rn, views.git_diff])
def test_a_part_of_a_kubernetes_secret(view):
    form = "kind: Secret\ndata:\n" + "  a: x\n" * 5 + "  smtp: §\n  type: Opaque"
    step = view("k8s/secret.yaml", form.replace("§", base64.b64encode(b"maple-41").decode()), {8})
    assert PLACEHOLDER.sub("§", last_text(step)) == text_of(view("k8s/secret.yaml", form, {8}))


@pytest.mark.parametrize("view", views.EVERY_VIEW)
@pytest.mark.parametrize("form", ["NEO4J_AUTH=neo4j/§", "  BASIC_AUTH: 'admin:§'"])
def test_a_user_and_a_password_in_one_value(form, view):
    assert "tterbrook" not in last_text(view("compose.yml", form.replace("§", "Otterbrook24")))


@pytest.mark.parametrize("view", views.EVERY_VIEW)
@pytest.mark.parametrize(
    ("path", "form"),
    [
        (".env", "API_TOKENS=§,§"),
        (".env", 'APP_KEYS="§,§"'),
        ("a.yml", "api_keys: [§, §]"),
        ("settings.py", 'SECRET_KEY_FALLBACKS = ["§"]'),
        ("settings.py", 'API_KEYS: list[str] = [\n    "§",\n    "§",\n]'),
        ("settings.py", 'SECRET_KEY = (\n    "§"\n)'),
    ],
)
def test_each_key_in_a_list(path, form, view):
    text = form.replace("§", RANDOM, 1).replace("§", RANDOM[::-1])
    sent = last_text(view(path, text))
    assert "ZDRSECRET" in sent and not {RANDOM, RANDOM[::-1]} & set(re.findall(r"\w+", sent))


def test_both_sides_of_a_diff():
    diff = "@@ -1,2 +1,2 @@\n - name: DB_PASSWORD\n-  value: {}\n+  value: {}".format
    sent = last_text(("bash", {"command": "git diff"}, diff("maple_orbit", "otter_brook")))
    assert PLACEHOLDER.sub("§", sent) == diff("§", "§")


@pytest.mark.parametrize("prefix", ["bedrock-api-key-", "cfut_", "cfat_", "cfk_", "glffct-"])
def test_a_key_alone(prefix):
    key = prefix + secrets.made_up(random.Random(prefix), 48)
    assert PLACEHOLDER.sub("§", last_text(f"try {key}, please")) == "try §, please"


@pytest.mark.parametrize("view", views.EVERY_VIEW)
@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("Db.php", "function connect(string $dbPassword = null): bool\n{"),
        ("a.go", "a.APIKey = b.APIKey"),
        ("a.go", "return Config{\n\tPassword: password2,\n\tToken:    oauth2.Token,\n}"),
        ("a.py", "def f(self):\n    password = entered_twice\n    api_key = load_key2(path)"),
        ("a.py", 'fields = ("password", "password2")\nlogin(password=password1, token=t)'),
        ("a.py", 'print("password: " + shown + " token=" + other + "!")'),
        ("a.ts", "interface Login {\n  password: string;\n  apiKey?: Key<Base64>;\n}"),
        ("a.ts", "const type = shown ? 'password' : 'text-input-2';"),
        ("a.rb", "class User\n  validates :password, length: 8\n  secret = params[:secret2]\nend"),
        ("a.py", 'run(["redis-cli", "-a", password, "ping_2"])'),
        ("a.conf", "[app]\nsession[:password_recovery_token] = @token.value"),
        ("a.md", "http://localhost:port/users/ann@a.test https://host:443/a2/b@c ws://a:$P/2@b"),
        ("a.php", "'password' => 'required|min:8|confirmed',"),
        ("compose.yml", "  - PASSWORD=${PASSWORD:?Variable not set}\n  - A_TOKEN=${A_TOKEN?no1}"),
        ("compose.yml", "secrets:\n  - db_password2\n  - source: site_cert1"),
        ("compose.yml", "POSTGRES_PASSWORD_FILE: /run/secrets/db1"),
        ("README.md", "postgres://<user>:<password>@host and mysql://user:${PW}@host"),
        ("README.md", "password: the one that you chose\nThe password is incorrect."),
        ("hi.json", '{"password": "पासवर्ड", "newPassword": "รหัสผ่านใหม่"}'),
        ("th.yml", "password: รหัสผ่าน"),
        ("locales/de.yml", "password: Passwort\nreset_password: Passwort zurücksetzen"),
        ("values.yaml", "existingSecret: my-app-2\npasswordKey: admin-pw-2\nsecretName: web-tls-2"),
        ("values.yaml", "password: {{ .Values.password | b64enc }}\ntoken: !vault |"),
        ("pod.yaml", "- name: DB_PASSWORD\n  valueFrom:\n    secretKeyRef:\n      name: db-2024"),
        ("ci.yml", "id-token: write\npassword: ${{ secrets.PW }}"),
        ("run.sh", 'mysql -p shop_2024\nmysql -p"$PW" -P3306\nmkdir -p build_2024'),
        ("messages/fi-FI.json", '{"confirm-password": "Vahvista salasana"}'),
        ("ja.json", '{"client_secret": "\\u30b7\\u30fc\\u30af\\u30ec\\u30c3\\u30c8"}'),
        ("composer.lock", '"illuminate/auth": "^10.48|^11.0|^12.0"'),
        ("pnpm-lock.yaml", "js-tokens:\n  version: 22.1.2(@types/node@24.1.0)(chokidar@5.0.0)"),
        ("a.sh", "SECRET_KEY=$(LC_ALL=C tr -dc a-z)\nTOKEN_THROTTLE_RATE=1000/day"),
        ("values.yaml", "clusterSecretKey: cluster\nshared_secret: disable"),
        ("nginx.conf", "proxy_pass backend_2024;"),
        ("pod.yaml", "items:\n- key: jwtRS256.key.pub\n- key: test2.l1.l2.l3.en1"),
        ("a.tsx", '<ConfirmPassword\n  height={1}\n  size="small"\n>'),
        ("a.go", 'r := authenticatedRequest("GET", "/song?_start=0&_end=1", nil)'),
        ("a.min.js", 'var a="__t-"+b+"-";o.key=null==o.key?o.isComment?a+"comment":a+o.tag:s(o)'),
        ("a.sh", "load_secret S3_SECRET_ACCESS_KEY\ndocker build --secret id=BUNDLE_GEMS__TOKEN ."),
        (
            "a.py",
            '("authtoken", "0002_auto_20160226"),\nf.has_error("password", "pw_confirm_wrong")',
        ),
        ("a.cs", 'const string HostWebClientKey = "hostwebclient";'),
        ("a.json", '"license": {\n  "key": "apache-2.0"\n}'),
        ("a.php", r'"client_secret" => "VARCHAR(80)", "access_token" => "OAuth2\Storage\Api",'),
        ("a.conf", 'private_key = </mail_crypt/ecprivkey.pem\npass = "R_SPF_ALLOW";'),
        ("Dockerfile", "RUN adduser --disabled-password developer"),
        ("a.ts", "f({ secretAccessKey: mockedS3SecretKeyId })"),
        ("a.php", "<?= $this->form->password('confirmation', $values) ?>"),
        ("routes.rb", 'post "/hooks/:id/:secret" => "web_requests#handle_request"'),
        ("urls.py", '    "verify/<slug:token>/",\n    views.verify_email,'),
        ("a.md", "DROP FOREIGN KEY FK_C9F0DD7CBA364942;\n`USE_CREDENTIALS=true|false`"),
        ("a.html", '<img src="https://a.test/hD3a5CPepe-Df3NV3ccFdeNCZPw=/750x0/max(150)">'),
        ("a.py", "get(f'/download?token={response_data[\"token\"]}')"),
        ("map.yaml", "data:\n  a.py: |\n    password = os.environ['APP_PASSWORD']"),
        ("compose.yml", "ports: 127.0.0.1:8080:8080/tcp\nB=a:22:localhost:22\nC=${PASSWORD:0:10}"),
        ("a.py", 'password = CharField("Password", default="")\ntoken = Field("access_token")'),
        ("a.yml", "auth: oauth2/client_credentials\napi_keys: [production_eu_west_1, staging]"),
        ("a.py", "Params('key1=value1&key2=value2&key2=value3')"),
        ("a.py", 'f("password", "username")\nclient.get("users", "created_at")'),
    ],
)
def test_what_is_left_alone(path, text, view):
    assert last_text(view(path, text)) == text_of(view(path, text))


@pytest.mark.parametrize("lead", ["integrity sha512-", "v1.2.3 h1:"])
def test_a_checksum_may_hold_a_vendors_prefix(lead):
    line = f"{lead}{secrets.made_up()[:20]}/AIza{secrets.made_up()[:20]}{secrets.made_up()[:15]}=="
    assert last_text(line) == line != last_text(line.removeprefix(lead)).join([lead, ""])


@pytest.mark.parametrize("view", views.EVERY_VIEW)
@pytest.mark.parametrize("value", [*USUAL, "7otter-Brook"])
@pytest.mark.parametrize(
    ("path", "form"),
    [
        (".env", "CACHE_SERVERS=10.0.0.5:6379:0:§"),
        ("a.yml", "servers: cache.shop.test:6379:§"),
        ("a.properties", "db.password=${DB_PASS:§}"),
        ("a.rb", 'options = { "api_key" => "§" }'),
        ("a.sh", """body="$(jq -nc '{login:{user:"ann",password:"§"}}')\""""),
        ("a.php", "'current_password' => '§',"),
        ("a.yml", "url: mysql://shop:§@(db:3306)/shop"),
        ("a.go", 'c := shop.NewClient(url, "admin", "§")'),
        ("a.js", "const db = new Sequelize('shop', 'ann', '§', { host })"),
        ("a.php", "$db = new PDO($dsn, 'ann', '§');"),
        ("a.js", "app.use(cookieParser('§'))"),
        ("users.acl", "user ann on >§ ~* +@all"),
        ("a.sh", "redis-cli ACL SETUSER ann on '>§' '~*'"),
        ("a.py", "server.login('ann@shop.test', '§')"),
        ("a.cs", 'new KeyValuePair<string, string>("Password", "§"),'),
        ("config.py", 'db_password: str = Field(default="§", alias="DB")'),
        ("config.py", 'db_password: str = Field(alias="DB", default="§")'),
        ("config.py", 'DB_PASSWORD: str = Field("§")'),
        ("a.py", 'requests.get(url, auth=("ann", "§"))'),
        ("settings.py", 'ES_AUTH = ("elastic", "§")'),
    ],
)
def test_a_value_that_is_known_by_its_position(path, form, value, view):
    sent = last_text(view(path, form.replace("§", value)))
    assert PLACEHOLDER.sub("§", sent) == text_of(view(path, form))


@pytest.mark.parametrize(
    "hunk",
    [
        " - name: DB_PASSWORD\n-  value: §\n+  value: §",
        "+        - name: DB_PASSWORD\n+          value: §",
        "-- name: OLD_PASSWORD\n-  value: §\n+- name: DB_PASSWORD\n+  value: §",
        "-  - name: MODE\n+  - name: DB_PASSWORD\n     value: §",
        "+  - name: DB_PASSWORD\n-  - name: MODE\n     value: §",
    ],
)
def test_a_pair_in_a_diff(hunk):
    diff = f"--- a/pod.yaml\n+++ b/pod.yaml\n@@ -1,4 +1,4 @@ spec:\n{hunk}"
    first, *rest = diff.split("§")
    filled = first + "".join(f"otter-{n}-Brook{each}" for n, each in enumerate(rest))
    assert PLACEHOLDER.sub("§", last_text(("bash", {"command": "git diff"}, filled))) == diff


@pytest.mark.parametrize("indent", [0, 8])
@pytest.mark.parametrize("start", [8, 31, 68])
def test_a_key_that_a_console_wraps(start, indent):
    key = "sk-proj-" + secrets.made_up(length=150)
    lines = textwrap.wrap(
        "Value :".ljust(start, "=")[:-1] + f" {key}",
        80,
        subsequent_indent=" " * indent,
        break_on_hyphens=False,
    )
    sent = last_text(("bash", {"command": "gci env:"}, "\r\n".join([*lines, "Done"])))
    assert PLACEHOLDER.sub("", sent).split()[2:] == ["Done"]


def test_cards_and_ibans():
    (made_up := Faker("de_DE")).seed_instance(0)
    kinds = ["visa16", "mastercard", "amex", "discover"] * 50
    numbers = [*map(made_up.credit_card_number, kinds), *(made_up.iban() for _ in kinds)]
    spaced = [" ".join(textwrap.wrap(each, 4)) for each in numbers if len(each) != 15]
    sent = [last_text(f"Paid by {each} today") for each in numbers + spaced]
    assert sum(PLACEHOLDER.sub("§", each) != "Paid by § today" for each in sent) < len(sent) / 100
    wrong = [each[:-1] + str((int(each[-1]) + 1) % 10) for each in numbers]
    samples = ["4" + "1" * 15, "4242 " * 3 + "4242", "3782822463" + "10005", f"0.{numbers[0]}"]
    text = ", ".join([*wrong, *samples, "DE89 3704 0044 " + "0532 0130 00"])
    assert last_text(text) == text


def test_an_id_that_passes_a_cards_check_by_chance():
    rows = "".join(f"coupon,{4931048380330000 + n}\n" for n in range(40))
    assert last_text(rows) == rows
    assert sum(last_text(row) != row for row in rows.splitlines()) == 4
