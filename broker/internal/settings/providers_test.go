package settings

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const providerPackage = "org.apache.kafka.common.config.provider."

// withProviders returns a folder of secrets, and the settings that declare the three providers for it.
func withProviders(t *testing.T) (dir string, declared []string) {
	dir = filepath.Join(t.TempDir(), "allowed")
	for path, content := range map[string]string{
		dir + "/login.properties": "user = ali\npass: Hunter2\\u00e4\nwith\\:colon=7", dir + "/rack": "zone-a\n", dir + "/odd": "Hunter2${x}",
		dir + "-not/secret": "Hunter2", dir + "/large": strings.Repeat("x", maxFileBytes/2+1),
	} {
		mustWrite(t, path, content)
	}
	return dir, []string{
		"config.providers=env,file,dir,vault",
		"config.providers.env.class=" + providerPackage + "EnvVarConfigProvider", "config.providers.env.param.allowlist.pattern=STORE_.*|COUNT",
		"config.providers.file.class=" + providerPackage + "FileConfigProvider", "config.providers.file.param.allowed.paths=" + dir,
		"config.providers.dir.class=" + providerPackage + "DirectoryConfigProvider", "config.providers.dir.param.allowed.paths=" + dir,
		"config.providers.vault.class=com.example.Vault",
	}
}

func mustWrite(t *testing.T, path, content string) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
}

var providerVariables = append([]string{"STORE_PASSWORD=Hunter2", "COUNT=12", "COUNTRY=Hunter2"}, required...)

func assertGiven(t *testing.T, s *Settings, want map[string]string) {
	t.Helper()
	for name, value := range want {
		if got := given(s)[name]; got != value {
			t.Errorf("%s is %q, want %q", name, got, value)
		}
	}
}

func describedText(s *Settings) (all string) {
	for _, entry := range append(s.DescribeBroker(), s.DescribeClusterDefaults()...) {
		all += entryLine(entry) + "\n"
	}
	return all
}

func TestProvidersFillInSettings(t *testing.T) {
	dir, declared := withProviders(t)
	s, warnings, err := Load("", providerVariables, append(declared,
		"ssl.keystore.password=${env:STORE_PASSWORD}", "num.partitions=${env:COUNT}", "broker.rack=${dir:"+dir+":rack}",
		"ssl.key.password=${dir:"+dir+":odd}", "broker.id=${file:"+dir+"/login.properties:with:colon}",
		"ssl.truststore.password=${file:"+dir+"/login.properties:user}/${file:"+dir+"/login.properties:pass}",
		"early.start.listeners=${vault:unused}"))
	if err != nil || len(warnings) > 0 {
		t.Fatal(err, warnings)
	}
	assertGiven(t, s, map[string]string{
		"ssl.keystore.password": "Hunter2", "num.partitions": "12", "broker.rack": "zone-a", "broker.id": "7",
		"ssl.key.password": "Hunter2${x}", "ssl.truststore.password": "ali/Hunter2ä",
	})
	if all := describedText(s); strings.Contains(all, "Hunter2") || strings.Contains(all, "${env") || !strings.Contains(all, "zone-a") {
		t.Errorf("described as:\n%s", all)
	}
}

func TestWhatAProviderCannotFillIsNamed(t *testing.T) {
	dir, declared := withProviders(t)
	for override, want := range map[string]string{
		"ssl.key.password=${env:STORE_OTHER}":                         "the variable STORE_OTHER is not set",
		"ssl.key.password=${env:COUNTRY}":                             "does not match the provider's allowlist.pattern",
		"ssl.key.password=${env:/a:COUNT}":                            "without a path",
		"ssl.key.password=${vault:a:b}":                               "cannot load Java classes",
		"ssl.key.password=${Hunter2}":                                 "one of config.providers",
		"broker.rack=${dir:" + dir + "-not:secret}":                   "outside the provider's allowed.paths",
		"broker.rack=${dir:" + dir + "/../allowed-not:secret}":        "outside the provider's allowed.paths",
		"broker.rack=${dir:" + dir + ":../allowed-not/secret}":        "is not the name of a file",
		"broker.rack=${dir:" + dir + ":absent}":                       "no such file",
		"broker.rack=${file:" + dir + ":key}":                         "is not a plain file",
		"broker.rack=${file:" + dir + "/login.properties:absent}":     `has no "absent"`,
		"broker.rack=" + strings.Repeat("${dir:"+dir+":large}", 2):    "over 1 MiB",
		"num.partitions=${env:STORE_PASSWORD}":                        "num.partitions is [hidden]; it must be a whole number",
		"num.partitions=${file:" + dir + "/login.properties:pass}":    "num.partitions is [hidden]",
		"config.providers.file.param.allowed.paths=relative":          "an absolute path that exists",
		"config.providers.env.param.allowlist.pattern=(?!PASSWORD).*": "must be a regular expression",
	} {
		_, warnings, err := Load("", providerVariables, append(slices.Clone(declared), override))
		if said := message(err) + strings.Join(warnings, "\n"); err == nil || !strings.Contains(said, want) || strings.Contains(said, "Hunter2") {
			t.Errorf("%s: want %q and no secret, got: %s", override, want, said)
		}
	}
}

func TestProvidersFillInDynamicSettings(t *testing.T) {
	const location, storePassword = "listener.name.plaintext.ssl.keystore.location", "listener.name.plaintext.ssl.keystore.password"
	dir, declared := withProviders(t)
	static, _, err := Load("", providerVariables, append(declared, "password.encoder.secret=s"))
	if err != nil {
		t.Fatal(err)
	}
	sealed, _ := static.Seal(storePassword, "${own:"+dir+"-not:secret}")
	config := map[string]string{
		"config.providers": "own,env", "config.providers.own.class": providerPackage + "DirectoryConfigProvider",
		"config.providers.env.class": providerPackage + "EnvVarConfigProvider",
		storePassword:                sealed, location: "${env:STORE_PASSWORD}",
	}
	s, _ := static.WithDynamic(nil, nil)
	s, warnings := s.WithDynamic(map[string]string{
		"config.providers": "env", "config.providers.env.class": config["config.providers.env.class"], "min.insync.replicas": "${env:COUNT}",
	}, config)
	assertGiven(t, s, map[string]string{storePassword: "Hunter2", location: "Hunter2", "min.insync.replicas": "12"})
	if all := describedText(s); len(warnings) > 0 || strings.Contains(all, "Hunter2") {
		t.Errorf("warned of %q, and described as:\n%s", warnings, all)
	}

	opens := func(next *Settings) (problems []string) {
		if path := given(next)[location]; path != "" {
			problems = append(problems, "cannot open "+path)
		}
		return problems
	}
	undeclared := DynamicChange{After: map[string]string{"min.insync.replicas": "${env:COUNT}"}}
	assertContains(t, message(static.ValidateDynamic(undeclared, opens)), "declare its provider too")
	for raw, want := range map[string]string{
		"${env:STORE_PASSWORD}":         "cannot open ${env:STORE_PASSWORD}",
		"${env:COUNTRY}":                "allowlist.pattern",
		"${own:" + dir + "-not:secret}": "fills in only passwords",
	} {
		config[location] = raw
		assertContains(t, message(static.ValidateDynamic(DynamicChange{After: config, PerBroker: true}, opens)), want)
	}
}

func TestProvidersFillInAClientsFile(t *testing.T) {
	_, declared := withProviders(t)
	file := writeFile(t, "client.properties", strings.Join(append(declared, "ssl.key.password=${env:STORE_PASSWORD}"), "\n"))
	if entries, err := ReadClientFile(file, providerVariables); err != nil || entries["ssl.key.password"] != "Hunter2" {
		t.Errorf("read %q, %v", entries["ssl.key.password"], err)
	}
	_, err := ReadClientFile(file, nil)
	assertContains(t, message(err), "STORE_PASSWORD is not set")
}
