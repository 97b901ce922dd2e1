package harness

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/jcmturner/gokrb5/v8/client"
)

// A KDC serves two realms. Realm has the services and Users, and trusts PartnerRealm, which has Guest.
const (
	Realm        = "EXAMPLE.TEST"
	PartnerRealm = "PARTNER.TEST"
	Guest        = "Guest@" + PartnerRealm
)

// KDC is MIT's, on loopback. It and its clients use no Kerberos file but those in its own folder, and no DNS.
type KDC struct {
	// Addr is for TCP. UDPAddr has the same port, which FreePort holds for UDP on 127.0.0.1.
	Dir, Addr, UDPAddr string
	// Host is the name of 127.0.0.1, and Broker and ZooKeeper are the services' principals there.
	Host, Broker, ZooKeeper string
	// Config is a krb5.conf with the usual defaults.
	Config string

	t       T
	process *Process

	mu      sync.Mutex
	clients map[string]*client.Client
}

const kdcRealm = `%[1]s = {
database_name = %[2]s/%[1]s.db
key_stash_file = %[2]s/%[1]s.stash
acl_file = %[2]s/none
max_renewable_life = 1d
supported_enctypes = aes256-cts aes128-cts aes256-sha2 aes128-sha2 rc4-hmac
default_principal_flags = +preauth
}
`

// StartKDC creates both realms, and a keytab for each principal.
func StartKDC(t T) *KDC {
	t.Helper()
	names, err := net.LookupAddr("127.0.0.1") // from /etc/hosts
	Check(t, err)
	k := &KDC{t: t, Dir: Dir(t), Addr: loopback(FreePort(t)), Host: strings.ToLower(strings.TrimSuffix(names[0], ".")), clients: map[string]*client.Client{}}
	k.Broker, k.ZooKeeper, k.Config = "kafka/"+k.Host, "zookeeper/"+k.Host, k.WriteConfig()
	k.UDPAddr = strings.Replace(k.Addr, "127.0.0.1", "127.0.0.2", 1)
	profile := fmt.Sprintf("[libdefaults]\nallow_rc4 = true\n[kdcdefaults]\nkdc_listen = %s\nkdc_tcp_listen = %s\n[logging]\ndefault = FILE:%s/kdc.log\n[realms]\n", k.UDPAddr, k.Addr, k.Dir)
	Check(t, os.WriteFile(filepath.Join(k.Dir, "kdc.conf"), fmt.Appendf(nil, "%s%s%s", profile, fmt.Sprintf(kdcRealm, Realm, k.Dir), fmt.Sprintf(kdcRealm, PartnerRealm, k.Dir)), 0o600))
	for realm, principals := range map[string][]string{Realm: append([]string{k.Broker, k.ZooKeeper}, Users...), PartnerRealm: {Guest}} {
		Run(t, k.Command("kdb5_util", "-r", realm, "create", "-s", "-P", "master"))
		commands := []string{fmt.Sprintf("addprinc -pw trust -e aes256-cts krbtgt/%s@%s", Realm, PartnerRealm)}
		for _, principal := range principals {
			commands = append(commands, "addprinc -randkey "+principal, fmt.Sprintf("ktadd -k %s %s", k.Keytab(principal), principal))
		}
		k.administer(realm, commands)
	}
	k.Start()
	return k
}

// WriteConfig writes another krb5.conf, with more lines for libdefaults that win over the usual ones.
func (k *KDC) WriteConfig(libdefaults ...string) string {
	k.t.Helper()
	lines := slices.Concat([]string{"[libdefaults]"}, libdefaults, []string{
		"default_realm = " + Realm, "dns_lookup_kdc = false", "dns_lookup_realm = false", "dns_canonicalize_hostname = true", "udp_preference_limit = 1",
		"default_ccache_name = FILE:" + filepath.Join(k.Dir, "none"), "default_keytab_name = FILE:" + filepath.Join(k.Dir, "none"),
		"[realms]", Realm + " = {", "kdc = " + k.Addr, "}", PartnerRealm + " = {", "kdc = " + k.Addr, "}", "[domain_realm]", k.Host + " = " + Realm,
	})
	return WriteFile(k.t, k.Dir, "krb5-*.conf", strings.Join(lines, "\n")+"\n")
}

// Env confines MIT's library, klamm and Kafka's tools to that krb5.conf and to the KDC's folder. The flags
// are more for the JVM.
func (k *KDC) Env(config string, flags ...string) []string {
	none := filepath.Join(k.Dir, "none")
	return []string{
		"KRB5_CONFIG=" + config, "KRB5_KDC_PROFILE=" + filepath.Join(k.Dir, "kdc.conf"), "KRB5CCNAME=FILE:" + none,
		"KRB5_KTNAME=FILE:" + none, "KRB5_CLIENT_KTNAME=FILE:" + none, "KRB5RCACHETYPE=none", "KRB5RCACHEDIR=" + k.Dir,
		"KAFKA_OPTS=" + strings.Join(append([]string{"-Djava.security.krb5.conf=" + config}, flags...), " "),
	}
}

// Command prepares one of MIT's programs.
func (k *KDC) Command(program string, args ...string) *exec.Cmd {
	k.t.Helper()
	path, err := exec.LookPath("/usr/sbin/" + program) // which only root has on the PATH
	if err != nil {
		path = Program(k.t, program)
	}
	cmd := exec.Command(path, args...)
	cmd.Env = append(os.Environ(), k.Env(k.Config)...)
	return cmd
}

// Admin runs commands of kadmin in Realm.
func (k *KDC) Admin(commands ...string) {
	k.t.Helper()
	k.administer(Realm, commands)
}

func (k *KDC) administer(realm string, commands []string) {
	k.t.Helper()
	cmd := k.Command("kadmin.local", "-r", realm, "-p", "root/admin")
	cmd.Stdin = strings.NewReader(strings.Join(commands, "\n") + "\n")
	p := Spawn(k.t, cmd)
	p.Output()
	for line := range strings.Lines(p.Stderr()) { // its status is 0 whatever happens
		if !strings.Contains(line, "No policy specified") && !strings.Contains(line, "no policy specified") {
			k.t.Fatalf("kadmin says: %s", p.Stderr())
		}
	}
}

// Keytab is the path of a principal's keytab.
func (k *KDC) Keytab(principal string) string {
	return filepath.Join(k.Dir, notInFolderNames.ReplaceAllString(principal, "-")+".keytab")
}

// Kinit fills a new ticket cache for a principal, and returns its path.
func (k *KDC) Kinit(principal string, args ...string) string {
	k.t.Helper()
	cache := WriteFile(k.t, k.Dir, "cache-*", "")
	Run(k.t, k.Command("kinit", append(args, "-c", "FILE:"+cache, "-k", "-t", k.Keytab(principal), principal)...))
	return cache
}

// Start starts the KDC, at first or after Kill.
func (k *KDC) Start() {
	k.t.Helper()
	k.process = Spawn(k.t, k.Command("krb5kdc", "-n", "-r", Realm, "-r", PartnerRealm))
	Eventually(k.t, "the KDC listens", func() error {
		select {
		case <-k.process.Done():
			k.t.Fatalf("the KDC has ended:\n%s", k.Log())
		default:
		}
		conn, err := net.Dial("tcp", k.Addr)
		if err == nil {
			conn.Close()
		}
		return err
	})
}

// Freeze suspends the KDC. Its sockets stay open.
func (k *KDC) Freeze() {
	k.t.Helper()
	Check(k.t, k.process.Signal(syscall.SIGSTOP))
	awaitEffect(k.t, k.process.Pid(), syscall.SIGSTOP)
}

// Kill sends SIGKILL and waits.
func (k *KDC) Kill() {
	k.t.Helper()
	Check(k.t, k.process.Kill())
}

// Log has a line for each request that the KDC has answered.
func (k *KDC) Log() string {
	text, _ := os.ReadFile(filepath.Join(k.Dir, "kdc.log"))
	return string(text)
}
