"""Texts for the ready patterns. What must be hidden is between « and ». Every value is made up."""

# ruff: noqa: RUF001

import re


def lines(block):
    return [line.replace("⏎", "\n").replace("⇥", "\t") for line in block.strip("\n").split("\n")]


def plain(case):
    return re.sub("[«»]", "", case)


def redacted(case):
    return re.sub("«[^»]*»", "[redacted]", case)


LABELS = [
    *("password", "Password", "PASSWORD", "passwd", "passphrase", "db_password", "dbPassword"),
    *("DB_PASS", "smtp_pass", "PGPASSWORD", "MYSQL_PWD", "secret", "clientSecret", "client-secret"),
    *("apiKey", "api_key", "APIKey", "X-Api-Key", "privateKey", "secretAccessKey", "signing_key"),
    *("refreshToken", "RefreshToken", "access-token", "authToken", "id_token", "token", "HF_TOKEN"),
    *("githubToken", "SECRET_KEY_BASE", "password_confirmation", "password2", "STRIPE_KEY"),
    *("spring.datasource.password", "_authToken", "Ocp-Apim-Subscription-Key", "Passwort", "密码"),
]
LAYOUTS = lines(r'''
{label}=«V»
export {label}=«V» && run
{label} = «V»
{label}     =⇥ «V»  # production
{label}: «V»⏎user: ada
  {label}:    «V»
{label}: |⏎  «V»⏎user: ada
{label}:«V»
{label}：«V»
{label}="«V»"
{label}   = '«V»'
{label} = """«V»"""
{label} = b"«V»"
{label}: str = "«V»"
{label} := `«V»`
{"{label}":"«V»","user":"ada"}
{"{label}": "«V»"}
{ "{label}" : "«V»" }
{"{label}"  :⏎    "«V»"}
{'{label}': '«V»'}
{{label}: '«V»', user: 'ada'}
['{label}' => '«V»']
config["{label}"] = "«V»"
{"body": "{\"{label}\": \"«V»\"}"}
"{\"a\": \"{\\\"{label}\\\":\\\"«V»\\\"}\"}"
{"env": "USER=ada\n{label}=«V»\nHOST=db"}
<{label}>«V»</{label}>
<{label}>⏎  «V»⏎</{label}>
https://example.com/in?user=ada&{label}=«V»&page=2
Server=db;{label}=«V»;User Id=ada
Login(user=ada, {label}=«V»)
level=info {label}=«V» msg=done
tool --{label} «V» --verbose
tool --{label}=«V»
tool --{label} "«V»" go
''')
QUOTED_VALUES = [
    *("$Made7upValue", "made,Up7Value", "made£Up7Value", "two words, and more", "<made7>", "a"),
    *("{made7", "none of these", "***7", ")made", ", made", " made", "made;a=b", "пароль", "🙂🙂"),
    *(
        r"made\"Up",
        "made\\\\",
        "it's",
        "made\tup",
        "made\nup",
        "#made",
        "%made%7",
        "f(x)",
        "self.a",
    ),
    *("密，码。", "=made", ">made", "$2b$12$made.up/value", "x" * 3000, "made up " * 100),
]

SECRETS = lines(r"""
{"refreshToken": "«madeUp7Value»"}
{"privateKey": "«madeUp7Value»"}
"password" : "«madeUp7Value»"
password   = "«madeUp7Value»"
{"password": "«$Made7upValue»"}
{"password": "«made,Up7Value»"}
dbtool --user ada --password «madeUp7Value»
dbtool --password «changeme»
dbtool -password «changeme» -v
dbtool --password \⏎  «madeUp7Value»
["dbtool", "--password", "«madeUp7Value»"]
mysql -u root -p«madeUp7Value» shop
sshpass -p '«made up»' ssh host
docker login -u ada -p «madeUp7Value» registry
curl -s -u ada:«madeUp7Value» https://example.com
password=«made£Up7Value»
password=«made,Up7Value»
password=«made(Up7Value»
password=«made"Up7Value»
password=«$Made7upValue»
password=«p@ss;w0rd&more!»
password=«secret»
POSTGRES_PASSWORD=«password»
DB_PASSWORD=«my_secret_password»
password: «mysecretpassword»
password: «MySecretPassword»
password: «correct-horse-battery»
password: «P@ssword» (temporary)
password = «changeme»
password = «secret»
passcode: «4821»
passphrase: «correct horse battery staple»⏎user: ada
db:⏎  password: «made7 up value»⏎  user: ada
password: '«it''s made up»'
password: «madeUp7Value», user: ada
My password is «madeUp7Value».
The password is: «madeUp7Value»
The API key is "«made up»".
我的密码是«madeUp7Value»，请保存。
Driver=x;UID=ada;PWD=«{made;Up7}»;Database=shop
AccountName=a;AccountKey=«bWFkZS11cA+/dmFsdWU==»;EndpointSuffix=example.net
https://example.com/blob?sv=2026&sig=«bWFkZS11cDc%2Bdg%3D»&sp=r
amqp://«ada:made£,Up7»@localhost/
{"Authorization": "Basic «YWRhOm1hZGUtdXAtdmFsdWU=»"}
Authorization: Basic «YWRhOnB3»
Proxy-Authorization:   basic  «YTpi»
curl -H 'Authorization: Bearer «abc123»' https://example.com
{\"authorization\":\"Token «madeUp7Value»\"}
headers["Authorization"] = "Bearer «madeupvalue»"
Authorization: «madeUp7Value»
Cookie: «session=madeUp7Value; theme=dark»⏎Accept: */*
{"auth": "«YWRhOnB3MTIz»"}
<password>«made, up & "more"»</password>
<wsse:Password Type="http://example.com/profile#PasswordText">«made up»</wsse:Password>
<password><![CDATA[«made <up> 7»]]></password>
<add key="DbPassword" value="«made up»"/>
<property name="password">«made up»</property>
<key>password</key>⏎<string>«made up»</string>
- name: DB_PASSWORD⏎  value: «madeUp7Value»
{"name": "API_KEY", "value": "«made up»"}
define('DB_PASSWORD', '«madeUp7Value»');
user.setPassword("«madeUp7Value»");
api_key=SecretStr("«made up»")
ENV DB_PASSWORD «madeUp7Value»
machine example.com login ada password «madeUp7Value»
CREATE USER ada WITH PASSWORD '«made up»';
ALTER USER ada IDENTIFIED BY '«made up»';
+password = "«made up»"
{"password": "«cut short»
{"password": «12345678»}
{"token": "«madeUpValue»", "privateKeyPem": "«made up»"}
{&quot;password&quot;: &quot;«madeUp7Value»&quot;}
%22password%22%3A%22«madeUp7Value»%22
{\'password\': \'«made up»\'}
**Password:** «madeUp7Value»
| password | «madeUp7Value» |
password: “«made up»”
password:⏎  «madeUp7Value»
tool --password «pw12» --client-secret «madeUpValue» run
Authorization: Bearer «abc.def.ghi»
DB_PASSWORD_RO=«changeme»
API_KEY_STAGING=«0a1b2c3d4e5f»
API_KEY_BILLING="«madeUp7Value»"
{"password_admin": "«madeUp7Value»"}
{'user': ['ada'], 'password': ['«madeUp7Value»']}
{"X-Api-Key":["«madeUp7Value»"]}
The password for the admin account is «madeUp7Value».
Password for ada: «madeUp7Value»
Password (temporary): «madeUp7Value»
My password's «madeUp7Value»
get(url, auth=("ada", "«madeUp7Value»"))
HTTPBasicAuth(user, '«madeUp7Value»')
""")

PHONES = lines("""
«415 555 0123»
Call «415-555-0123x123»
Call «(415) 555-0123ext. 12»
Call «415.555.0123 ext 7» today
Call «+1 415 555 0123, Ext. 4501».
Call «415-555-0123 extension 12», or write
tel:«+1-415-555-0123;ext=12»
Call «415 555 0123»
Call «404 555 0123» or «201 555 0147»
電話：«０３－５５５５－０１４７»
電話«０９０ー５５５５ー０１４７»です
«（０３）５５５５－０１４７»
«03(5555)0147»
«＋８１　３　５５５５　０１４７»
«４１５－５５５－０１２３»
اتصل «٠٥٠ ٥٥٥ ٠١٤٧» الآن
«+٩٧١ ٥٠ ٥٥٥ ٠١٤٧»
«۰۹۱۲ ۵۵۵ ۰۱۴۷»
फ़ोन «९८७६५ ४३२१०»
โทร«๐๘๑-๕๕๕-๐๑๔๗»
«415‐555‐0123»
{"note": "Ada\\n«415-555-0123»\\t«020 7946 0958»"}
«415-555-0123»/«415-555-0124»
«+49 30/23125000» or «+49 (0) 30 / 2312 5000»
«+1 415 555 0123» / «415 555 0124»
«415/555-0123», «(415) 5550123», «(415) 555 - 0123»
8 «(495) 555-01-47»
""")

EMAILS = lines("""
Write to «taro＠example.com»
Write to «nguyễn@example.com»
«nguye\u0302\u0303n@example.com»
«ｔａｒｏ＠ｅｘａｍｐｌｅ．ｃｏｍ»まで
«иван@пример.рф», «δοκιμή@παράδειγμα.δοκιμή»
«संपर्क@उदाहरण.भारत»।
«مثال@مثال.مصر»، «דוגמה@example.com»
«անուն@example.com» «სახელი@example.com»
邮箱：«用户@例子.广告»。
«田中.太郎@example.jp» «taro田中@example.jp»
«홍길동@example.com»으로
«ทดสอบ@example.com»
«taro@例え.jp»です
«o’neil@example.org»
?to=«ada%40example.com»&a=1
+«ada@example.com»
«ada@np.edu.example», «ada@self.co.example»
<«ada@2x.com»>, «_ada@163.com»...«b-c@example.com»
""")

HARMLESS = lines(r'''
icon@2x.svg
{"nextPageToken": "abc123def"}
HTTP 200 512 1024
HTTP/1.1 404 348 1502
"GET / HTTP/1.1" 503 212 4410
status=201 348 1502
GET /a 200 348 1502
sizes 256 512 1024
+2026-12-25 10:30
２０２６－１２－２５
+@pytest.fixture
-@app.route("/")
+    @functools.wraps(f)
"a\n@pytest.fixture\n+@pytest.mark.slow"
icon@2x.svg logo@1.5x.avif hero@dark.png
left-pad@1.3.0.tgz lodash@4.17.x a@v1.2.3-rc.one
git@github.com:ada/notes.git
getty@tty1.service
y = x@self.weight
connect(host=host, password=password)
connect(password=pw, host=host)
connect(password=db_password,host=host)
connect(⏎    password=self.password,⏎    api_key=settings.API_KEY⏎)
Client(api_key=os.getenv("API_KEY"))
Client(api_key=os.environ["API_KEY"])
Client(api_key=key or default)
password=getpass()
def connect(user, password=None):
headers = {"api-key": api_key}
isinstance(key, (Ed25519PrivateKey, Ed448PrivateKey))
ENV_API_KEY = "EXAMPLE_API_KEY"
digits = "0123456789"; big = 1.5E+12345680
secret=b64decode(data)
secret = hashlib.sha256(data).digest()
self.password = password
password = new_password
password = args.password2
token = tokens[0]
const apiKey = process.env.API_KEY;
const password = await prompt();
{ password: hashedPassword, apiKey: config.apiKey }
$password = $_POST['password'];
'password' => $password,
password: SecretStr
password: Optional[str] = None
password: str | None = None
api_key: pydantic.SecretStr
def login(user: str, password: bytes) -> Token:
private_key: RSAPrivateKey
password: string;
password: Credentials
password: typing.Text
password: z.string().min(8)
password:⏎  minLength: 8
password = models.CharField(max_length=128)
"Authorization": f"Bearer {token}"
secret: Uint8Array
password: Option<String>,
password: &str,
password VARCHAR(255) NOT NULL
if not password:⏎    raise ValueError("no password")
class Secret:⏎    """A value."""
password = getpass("Password: ")⏎print("done")
url = "a?password=" + password + "&b=1"
print(f"password={password}", "api_key=%s" % key)
    password: The password to log in with.
:param password: the user's password
password=${DB_PASSWORD}
password: ${{ secrets.DB_PASSWORD }}
password: "{{ vault_password }}"
PASSWORD=$(cat /run/secret)
"password": "$DB_PASSWORD"
{"password": null, "secret": "", "apiKey": "********", "token": true}
{"password": {"type": "string"}}
["user", "password", "address1"]
{"nextPageToken": "abc123def456", "continuationToken": "abc123def456"}
{"max_tokens": 4096, "eos_token": "</s>", "token": "hello", "key": "user123abc"}
PUBLIC_KEY=abc123def456
password_file=/run/secrets/db
private_key: ~/.ssh/id_ed25519
password_min_length = 12
secretName: tls-2026
bypass=abc123def456
--- PASS: TestLogin2 (0.01s)
Use --password to set one.
usage: tool [--password PASSWORD] --api-key <key>
tool --password --verbose
tool --password "$DB_PASSWORD"
mysql -u root -p shop
docker run -u 1000:1000 -p 8080:80 image
Authorization: Bearer <token>
Authorization: Bearer $TOKEN
Authorization: Basic authentication is required
<password>${env.PASSWORD}</password>
<input type="password" name="password"><b>Log in</b>
usage: login <user> <password> [host]
failed to read secret: permission denied
The password is incorrect
{"password": ["This field is required."], "secret": ["required", "min:8"]}
The password for ada is incorrect
SECRET_NAME=prodDb2Credentials
password_changed=2026-03-04T10:00:00Z
get(url, auth=(user, password))
oauth("github", "read:user")
+10 200/300
''')
