package lastwords

import (
	"regexp"
	"slices"
	"strings"
	"testing"
)

// keyLine has the looks of a line of a PEM key.
var keyLine = strings.Repeat("Ab3+", 16)

// givenAway has each secret between « and ».
var givenAway = []string{
	// URLs and connection strings.
	"dial postgres://app:«p@ss/w»@db:5432/x: refused", "redis://:«hunter2»@cache", "bad URL amqp://bus:«a^b$c»@mq/",
	"smtps://bo@mail.example:«hunter2»@relay:465", "cloning https://«x7Kq2mPz»@forge.example/a.git", "ssh://«x7Kq2mPz»@h",
	`{"dsn":"app:«hunter2»@tcp(10.0.0.1:3306)/orders"}`, "jdbc:oracle:thin:hr/«hunter2»@ora:1521/pdb",
	"jdbc:sqlserver://h;user=a;password=«hunter2»;encrypt=false", "Driver=x;UID=a;PWD=«hunter2»;Port=1",
	"GET https://h/x?id=1&access_token=«abc»&page=2", "https://h/b?X-Amz-Signature=«0f3a»&sig=«Zm9v»", "tcp://h:1?auth=«abc»",
	`{"url":"https://h/b?sv=1\u0026sig=«Zm9v%3D»\u0026se=2"}`, `Get "http://h/?password=«abc»": EOF`,
	"POST https://hooks.slack.com/services/«T0/B0/abc» failed",
	// Headers.
	"Authorization: Basic «dTpw»", "map[Authorization:[Bearer «abc»] Accept:[*/*]]", `{"Authorization": "«Bearer abc»"}`,
	"sent bearer «abcdefgh12345678»", "Cookie: «id=1; s=abc»",
	// Environments and settings.
	"DB_PASSWORD=«hunter» AWS_SECRET_ACCESS_KEY=«a/b+c»", "MQ_PASS=«abc»",
	"NEXT_AUTH_SECRET=«abc» PASSWORD_2=«abc»", "PGPASSWORD=«a&b»", `PASSWORD=«a"b»`, "APP_KEY=«base64:abc»",
	"SECRET_KEY_BASE=«abc» DATA_ENCRYPTION_KEY=«abc» JWT_KEY=«abc» CACHE_AUTH=«abc» ROLE_SECRET_ID=«abc» BLOB_STORAGE_KEY=«abc»",
	`msg="bad token=«abc»" level=error`, `{"msg":"password=«abc»","level":"error"}`, "//registry/:_authToken=«abc»",
	"token: «s3cr3t»", "  - apiKey: «letters»", "INFO password: «hunter»", "smtp_password = «letters»", "using token: «x7Kq2mPz» for ann",
	"user: a, password: «letters,» host: b", "{Name:a Password:«letters» Port:1}", "map[password:«abc» user:a]", "<Password>«a b»</Password>",
	// Quoted values.
	`{"password": "«two words»", "user": "ann"}`, `{"pass":"«a\"b»"}`, `msg="{\"apiKey\":\"«abc»\"}"`, `"{\"pass\":\"«a\\\"b»\"}"`,
	"{'client_secret': b'«abc»'}", `{"SecretString":"«abc»","auth":"«abc»","passwords":["«abc»"]}`, "[('API_TOKEN', '«abc»')]",
	`:password => "«abc»"`, `password: "«never closed»`, `env['TOKEN'] = '«abc»'`,
	// Command lines.
	"mysql --password «hunter» --host db", "app --pass «abc»", "app --api-key '«a b!»' -v", `app --token="«abc»"`,
	"Command '['psql', '--password', '«abc»']' died", "+ mariadb-dump -u a -p«abc» db", "+ curl -sS -u a:«abc» http://h",
	"+ podman login -u a -p «abc» r", "+ valkey-cli -a «abc» ping", "+ sqlcmd -U a -P «abc»", "+ sshpass -p «abc» ssh h",
	"+ openssl rsa -passout pass:«abc»", "+ mc alias set a http://h user «abc»", "+ sqlplus -s hr/«abc»@ora",
	// Sentences.
	"ALTER ROLE a PASSWORD '«it''s»';", "create user a identified by '«abc»'", "machine h login a password «abc»",
	"The root password is «x7Kq2mPz»", `invalid value "«abc»" for flag -db-password: too short`,
	// Looks.
	"bad «eyJhbGciOiJSUzI1.eyJzdWIiOiIx.c2ln» for sa", "«AKIA" + "IOSFODNN7EXAMPLE» «ghp_" + strings.Repeat("a1", 18) + "» used",
	"«" + keyLine + "»", "12:00:01 INFO «" + keyLine + "»", `key="-----BEGIN EC PRIVATE KEY-----«\nabc\n-----END EC PRIVATE KEY-----"»`,
}

var diagnoses = []string{
	"GET https://example.com:8080/users/ann failed", "PUT http://users:80/by-mail/bo@mail.example: 502", "ssh://git@forge.example/a.git",
	"postgres://reporting@db/x refused", "mail ann@example.com", "cannot read token: EOF", `secret "db" not found`,
	"cannot load token: /run/token: no such file", "missing secret: orders-db-v2 in namespace shop", "bad credentials: 403 Forbidden",
	"authorization: bo cannot get nodes", "authorization failed: token expired", "denied by authorization: policy: no rule matches",
	"Authorization: Bearer missing", "bearer authentication failed", "parse error: unexpected token: ']'", "unknown token: +",
	"renew token: oauth2: server said: 500", "no credentials: ExpiredTokenException: try again", "cannot get token: AADSTS7000215 bad secret",
	"cannot read password: bad file descriptor", "cannot read password: EOF", "denied for 'bo' (using password: NO)",
	"password authentication failed for user ann", "the password is incorrect", "stat /etc/passwd: not-a-directory",
	"need --password or --password-file", "--token is required", "--token-file /run/token", "mysql --no-password shop",
	"PWD=/srv OLDPWD=/", "max_tokens=4096", "PARTITION_KEY=tenant", "bypass=1", "use_auth=basic", "password=<nil>", "secretName: orders",
	"imagePullSecret: registry", "KeyError: 'name'", "missing keys: ['password', 'user']", "at auth::token::refresh", "token.go:42 +0x1d",
	"arn:aws:secretsmanager:eu-west-1:1:secret:orders is not allowed", "mysql -h db -P3306 shop", "docker run -p 80:80 web", "mkdir -p /data",
	"npm_config_registry_timeout_seconds is unset", "pod sk-image-resize-2846193012 failed", "sha256:" + strings.Repeat("0f", 32),
	"task-scheduler-0123456789abcdef died", "/opt/vendor/product/current/lib/modules/extensions/storage/drivers/main",
	"at org/springframework/beans/factory/support/AbstractAutowireCapableBeanFactory", Withheld,
}

var bracketed = regexp.MustCompile(`«.*?»`)

// expect returns a line without its brackets, and the same line with each bracketed part masked.
func expect(marked string) (line, want string) {
	return strings.NewReplacer("«", "", "»", "").Replace(marked), bracketed.ReplaceAllString(marked, masked)
}

func TestASecretThatALineGivesAwayIsMasked(t *testing.T) {
	for _, marked := range givenAway {
		line, want := expect(marked)
		if got := Message(line)[0]; got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}

func TestADiagnosisLosesNothing(t *testing.T) {
	for _, line := range diagnoses {
		if got := Message(line)[0]; got != line {
			t.Errorf("%s\nbecame %s", line, got)
		}
	}
}

func TestEveryLineOfAKeyIsMasked(t *testing.T) {
	key := []string{"-----BEGIN PRIVATE KEY-----", keyLine, keyLine, "c2hvcnQ=", "-----END PRIVATE KEY-----", "done"}
	for _, prefix := range []string{"", "2026-03-03 10:00:00 WARN "} {
		for first := range key { // where the window begins
			var lines []string
			for _, line := range key[first:] {
				lines = append(lines, prefix+line)
			}
			got := strings.Join(Tail(lines, MaxLogBytes), "\n")
			if strings.Contains(got, "Ab3") || strings.Contains(got, "c2hv") || !strings.HasSuffix(got, prefix+"done") {
				t.Errorf("got %s", got)
			}
		}
	}
}

func TestTheCutOfALongLineHidesNoShape(t *testing.T) {
	// The first value shrinks to a mask, which brings the end of what can be kept into view.
	line := "token=" + strings.Repeat("x", maxMaskedBytes-30) + " postgres://app:hunter2hunter2hunter2@db"
	if got := Message(line)[0]; got != "token=*** postgres://app:***" {
		t.Errorf("got %s", got)
	}
}

func FuzzMaskingTwiceChangesNothing(f *testing.F) {
	for _, marked := range slices.Concat(givenAway, diagnoses) {
		line, _ := expect(marked)
		f.Add(line)
	}
	f.Add(strings.Repeat(`pass:"\`, 1000) + "\nx\n-----END PRIVATE KEY-----")
	f.Fuzz(func(t *testing.T, text string) {
		once := Values{}.mask(strings.Split(text, "\n"))
		if twice := (Values{}).mask(once); !slices.Equal(once, twice) {
			t.Errorf("%q became %q", once, twice)
		}
	})
}
