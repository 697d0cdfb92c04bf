package taskconfig

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

func withCommand(command string) *aurora.TaskConfig {
	return withData(aurora.AURORA_EXECUTOR_NAME, [3]string{2: `"cmdline":` + string(rawJSON(command)) + ","})
}

// wantMasked checks that no form of some changes has "hunter", that each shows as a change, and that it can be undone.
func wantMasked(t *testing.T, changes []Change) {
	t.Helper()
	var unmasked []Change
	for _, c := range changes {
		if string(c.Old) == string(c.New) {
			t.Errorf("%s does not show as a change", c)
		}
		unmasked = append(unmasked, c.Unmasked())
	}
	encoded, err := json.Marshal(changes)
	if shown := fmt.Sprintf("%s %#v %s", changes, changes, encoded); err != nil || strings.Contains(shown, "hunter") {
		t.Errorf("got %s and %v", encoded, err)
	}
	if encoded, _ = json.Marshal(unmasked); !strings.Contains(string(encoded), "hunter2") {
		t.Errorf("unmasked, got %s", encoded)
	}
}

func TestSecretsInCommandsAreMasked(t *testing.T) {
	for _, command := range []string{
		`./till postgres://app:PW@db/shop`, `./till redis://:PW@db`, `./till amqp://app:a@b/PW@mq`, `./till x://a:PW/x@db`,
		`git clone https://PW@git/shop`, `./till 'app:PW@tcp(db:3306)/shop'`, `curl 'https://h/x?a=1&access_token=PW&b=2'`,
		`DB_PASSWORD=PW ./till`, `export PGPASSWORD='a PW b'; ./till`, `A=1 SECRET_KEY_BASE="a \" PW" ./till`,
		`true&&AWS_SECRET_ACCESS_KEY=PW ./till`, `docker run -e "MYSQL_PASS=a PW" db`, `./till --env=TOKEN=PW`,
		`./till --api-token PW`, `./till -v --api-token=PW`, `./till -password 'a PW'`, "./till --apiKey \\\n  PW",
		`./till --use-token --client-secret PW`, `./till --password -PW`, `java -Ddb.password=PW -jar till.jar`,
		`sh -c "./till --token \"a PW\""`, `./till 'Server=db;Password=PW;'`, `./till --signing-key PW`,
		`curl -H 'Authorization: Bearer PW' h`, `curl -H "X-Api-Key:PW" h`, `curl -u app:PW h`, `mysql -u app -pPW shop`,
		`echo '{"user":"a","password":"a PW"}' > c`, "cat > c <<E\npassword: PW\nE", "cat > c <<E\nsecret = PW\nE",
		"echo '-----BEGIN RSA PRIVATE KEY-----\nPW\n-----END RSA PRIVATE KEY-----'", `redis-server --requirepass PW`,
		`./till postgres://me@corp:PW@db`, `./till postgres://app:123/PW@db`, `docker login -u a -p PW`, `redis-cli -a PW ping`,
	} {
		t.Run(command, func(t *testing.T) {
			with := func(secret string) *aurora.TaskConfig { return withCommand(strings.ReplaceAll(command, "PW", secret)) }
			wantMasked(t, Changes(with("hunter1"), with("hunter2")))
			wantMasked(t, Changes(with("hunter2"), withCommand("true")))
			wantMasked(t, Changes(nil, with("hunter2")))
		})
	}
}

func TestSecretsInOtherFieldsAreMasked(t *testing.T) {
	custom := func(data string) func(string) aurora.TaskConfig {
		return func(secret string) aurora.TaskConfig {
			return aurora.TaskConfig{ExecutorConfig: &aurora.ExecutorConfig{Name: "x", Data: fmt.Sprintf(data, secret)}}
		}
	}
	for name, with := range map[string]func(string) aurora.TaskConfig{
		"metadata": func(s string) aurora.TaskConfig {
			return aurora.TaskConfig{Metadata: []*aurora.Metadata{{Key: "db.password", Value: s}}}
		},
		"uri": func(s string) aurora.TaskConfig {
			return aurora.TaskConfig{MesosFetcherUris: []*aurora.MesosFetcherURI{{Value: "https://a:" + s + "@h/x.tgz"}}}
		},
		"docker": func(s string) aurora.TaskConfig {
			env := []*aurora.DockerParameter{{Name: "env", Value: "DB_PASSWORD=a " + s}}
			return aurora.TaskConfig{Container: &aurora.Container{Docker: &aurora.DockerContainer{Parameters: env}}}
		},
		"field":     custom(`{"db":{"apiToken":%q}}`),
		"section":   custom(`{"secrets":{"db":%q}}`),
		"pair":      custom(`{"env":[{"name":"DB_PASSWORD","value":%q}]}`),
		"arguments": custom(`{"args":["--token",%q]}`),
		"not JSON":  custom("user=a\npassword=%s\n"),
	} {
		t.Run(name, func(t *testing.T) {
			wantMasked(t, Changes(new(with("hunter1")), new(with("hunter2"))))
			wantMasked(t, Changes(nil, new(with("hunter2"))))
		})
	}
}

func TestValuesOfVariablesAreMaskedAndSoIsWhatTheyReplace(t *testing.T) {
	secrets := SecretValues(map[string]string{"db_password": "hunter2", "auth_version": "1.5", "use_token": "true"})
	if !slices.Equal(secrets, []string{"hunter2"}) {
		t.Fatalf("got the secrets %q", secrets)
	}
	wantMasked(t, Changes(withCommand("./till -x hunter1 -v"), withCommand("./till -v -x hunter2"), secrets...))
	wantMasked(t, Changes(withCommand("./till-1 a/hunter2"), withCommand("./till-2 a/hunter2"), secrets...))
	wantMasked(t, Changes(withCommand("./till -x hunter2"), withCommand("./till -x hunter2!b"), "hunter2!b"))
	fetching := func(uri string) *aurora.TaskConfig {
		return &aurora.TaskConfig{MesosFetcherUris: []*aurora.MesosFetcherURI{{Value: uri}}}
	}
	wantMasked(t, Changes(fetching("https://h/hunter1/x"), fetching("https://h/hunter2/x"), secrets...))
}

func TestHowAChangeReads(t *testing.T) {
	const flags = " -a 1 -b 2 -c 3 -d 4 -e 5 -f 6 -g 7 -h 8 -i 9 "
	for _, tt := range [][3]string{
		{"./till 1", "./till 2", `"./till 1" -> "./till 2"`},
		{"./till-1" + flags, "./till-2" + flags, `"./till-1 -a 1 ... -> "./till-2 -a 1 ...`},
		{"x" + flags + "v1", "x" + flags + "v2", `... -i 9 v1" -> ... -i 9 v2"`},
		{"v1" + flags + "v1", "v2" + flags + "v2", `"v1 -a 1 ... -i 9 v1" -> "v2 -a 1 ... -i 9 v2"`},
		{"x" + flags + flags[1:], "x" + flags + "-new" + flags, `... -i 9 -a 1 ... -> ... -i 9 -new -a 1 ...`},
		{"TOKEN=a ./till 1", "TOKEN=a ./till 2", `"TOKEN=*** ./till 1" -> "TOKEN=*** ./till 2"`},
		{"TOKEN=a ./till", "TOKEN=b ./till", `"TOKEN=*** ./till" -> "TOKEN=***(changed) ./till"`},
		{"PW=a TOKEN=b", "PW=b TOKEN=a", `"PW=*** TOKEN=***" -> "PW=***(changed) TOKEN=***(changed)"`},
		{"x --token-file a", "x --token-file b", `"x --token-file a" -> "x --token-file b"`},
		{"x --auth --port 1", "x --auth --port 2", `"x --auth --port 1" -> "x --auth --port 2"`},
		{"run r/auth:1 http://h:80/a@b", "run r/auth:2", `"run r/auth:1 http://h:80/a@b" -> "run r/auth:2"`},
		{"./till-1 -x known", "./till-2 -x known", `"./till-1 -x ***" -> "./till-2 -x ***"`},
		{"./till -x other", "./till -x known", `"./till -x ***" -> "./till -x ***(changed)"`},
	} {
		got := fmt.Sprint(Changes(withCommand(tt[0]), withCommand(tt[1]), "known"))
		if want := "[~ executorConfig.data.task.processes.b.cmdline: " + tt[2] + "]"; got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}

func TestANewCommandIsShownBesideItsSecret(t *testing.T) {
	if got := fmt.Sprint(Changes(nil, withCommand("TOKEN=a ./till"))); !strings.Contains(got, "TOKEN=*** ./till") {
		t.Errorf("got %s", got)
	}
}

func TestAProcessIsNoSecretForItsName(t *testing.T) {
	with := func(command string) *aurora.TaskConfig {
		return withData(aurora.AURORA_EXECUTOR_NAME, [3]string{2: `"cmdline":"x"},{"name":"auth","cmdline":"` + command + `",`})
	}
	if got := fmt.Sprint(Changes(with("v1"), with("v2"))); !strings.Contains(got, `"v1" -> "v2"`) {
		t.Errorf("got %s", got)
	}
}

func TestAMarkSaysWhereSecretsAreAndHoldsNone(t *testing.T) {
	config := withCommand(`./till hunter2 'a"&b'`)
	mark := SecretsMark(config, []string{"hunter2", "unused", `a"&b`})
	if got := MarkedSecrets(config, mark); !slices.Equal(got, []string{"hunter2", `a"&b`}) || strings.Trim(mark[0].Value, "0123456789- ") != "" {
		t.Errorf("the mark %v gives %q", mark, got)
	}
	mark[0].Value += " 9-1 0-99999 -1-2 x"
	if got := MarkedSecrets(nil, mark); got != nil || SecretsMark(config, []string{"unused"}) != nil {
		t.Errorf("got %q", got)
	}
}
