package commands

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/coordinator/tagged"
	"github.com/klamm/klamm/integration/internal/harness"
)

// awaitDoctor runs the doctor until its output has all of the texts.
func (o operator) awaitDoctor(flags []string, texts ...string) (output string) {
	o.t.Helper()
	harness.Eventually(o.t, "the doctor says "+texts[0], func() error {
		p := o.spawn(doctor(append(flags, "--grace", "0", "--timeout", "5s")...)...)
		exitStatus(p)
		if output = p.Stdout() + p.Stderr(); strings.Contains(output, "s3cret") {
			o.t.Fatalf("a secret is shown:\n%s", output)
		}
		for _, text := range texts {
			if !strings.Contains(output, text) {
				return errors.New(output)
			}
		}
		return nil
	})
	return output
}

// killAll spares brokers that cannot log in to the controller their wait for it.
func (o operator) killAll() {
	for _, b := range o.Running() {
		b.Kill()
	}
}

func refusal(from, to *harness.Broker) string {
	return fmt.Sprintf("login-refused: broker %d cannot log in to broker %d at %s", from.ID, to.ID, to.Addr())
}

func metricsOf(t *testing.T, b *harness.Broker) string {
	response, err := http.Get("http://" + b.Settings["klamm.http.address"] + "/metrics")
	harness.Check(t, err)
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	harness.Check(t, err)
	return string(page)
}

// wrongPlainPassword has the controller refused by every broker, so that none has metadata.
func wrongPlainPassword(t *testing.T, shared clusters) {
	o := shared.start(t, harness.Options{
		Security: &harness.Security{Protocol: "SASL_PLAINTEXT"},
		Settings: map[string]string{"authorizer.class.name": "kafka.security.authorizer.AclAuthorizer", "super.users": "User:" + harness.Admin},
	})
	first, second := o.Add(harness.Klamm), o.Add(harness.Klamm)
	setPassword := func(password string) {
		entry := strings.Replace(harness.PlainJAAS(), harness.Password(harness.Admin), password, 1)
		harness.Check(t, os.Rename(harness.WriteFile(t, o.Dir, "*.jaas", "KafkaServer { "+entry+" };"), o.Dir+"/broker.jaas"))
	}
	setPassword("wrong-s3cret")
	first.Settings["klamm.http.address"] = fmt.Sprint("127.0.0.1:", harness.FreePort(t))
	for _, b := range o.Brokers {
		delete(b.Settings, "listener.name.sasl_plaintext.plain.sasl.jaas.config")
		b.Settings["klamm.jaas.file"] = o.Dir + "/broker.jaas"
		b.Launch()
		b.WaitRegisteredAfter(0)
		harness.Eventually(t, "there is a controller", func() error { _, err := o.ZooKeeper.ControllerID(); return err })
	}
	flags := []string{"-b", second.Addr(), "--command-config", o.ClientFile(harness.Admin)}
	o.awaitDoctor(flags, refusal(first, second), refusal(first, first), "PLAIN on listener SASL_PLAINTEXT", "SASL_AUTHENTICATION_FAILED")
	says(t, metricsOf(t, first), `klamm_login_trouble{kind="login-refused"} 2`, `klamm_login_trouble{kind="clock-skew"} 0`)
	for user, want := range map[string]bool{harness.Admin: true, "alice": false} {
		request := &kmsg.DescribeLogDirsRequest{Version: 4}
		tagged.LoginTrouble.Set(&request.UnknownTags)
		response, err := first.Conn(user).Do(request)
		harness.Check(t, err)
		equal(t, user+" is told", tagged.LoginTrouble.IsSet(&response.(*kmsg.DescribeLogDirsResponse).UnknownTags), want)
	}

	setPassword(harness.Password(harness.Admin))
	o.awaitDoctor(flags, "Nothing wrong in 2 brokers")
	says(t, metricsOf(t, first), `klamm_login_trouble{kind="login-refused"} 0`)
}

// passwordOfItsOwn has a broker refuse its peers and be refused by them, so that it leaves the cluster.
func passwordOfItsOwn(t *testing.T, shared clusters) {
	o := shared.start(t, harness.Options{Brokers: harness.Brokers(2, harness.Klamm), Security: &harness.Security{Protocol: "SASL_PLAINTEXT"}})
	odd := o.Add(harness.Klamm)
	odd.Settings["listener.name.sasl_plaintext.plain.sasl.jaas.config"] = strings.ReplaceAll(harness.PlainJAAS(), harness.Password(harness.Admin), "own-s3cret")
	odd.Launch()
	odd.WaitForLog("cut off from all peers")
	odd.WaitUnregistered()
	o.awaitDoctor([]string{"--command-config", o.ClientFile("alice")}, refusal(odd, o.Broker(1)), refusal(odd, o.Broker(2)), "broker 1 cannot log in to the broker at "+odd.Addr())
	if response, err := odd.Conn("alice").Do(new(kmsg.MetadataRequest)); err == nil {
		t.Errorf("it serves a client: %+v", response)
	}
	o.killAll()
}

// changedSCRAMPassword changes the brokers' user while they run. Their sessions are short.
func changedSCRAMPassword(t *testing.T, shared clusters) {
	o := shared.start(t, harness.Options{Brokers: harness.Brokers(2, harness.Klamm), Security: &harness.Security{Protocol: "SASL_PLAINTEXT"}})
	setPassword := func(password string) {
		altered, err := o.Admin().AlterUserSCRAMs(harness.Context(t), nil, []kadm.UpsertSCRAM{{User: "broker", Mechanism: kadm.ScramSha256, Iterations: 4096, Password: password}})
		harness.Check(t, err)
		harness.Check(t, altered.Error())
	}
	setPassword("first-s3cret")
	for _, b := range o.Brokers {
		b.Stop()
	}
	for _, b := range o.Brokers {
		const prefix = "listener.name.sasl_plaintext.scram-sha-256."
		b.Settings["sasl.enabled.mechanisms"], b.Settings["sasl.mechanism.inter.broker.protocol"] = "PLAIN,SCRAM-SHA-256", "SCRAM-SHA-256"
		b.Settings[prefix+"sasl.jaas.config"], b.Settings[prefix+"connections.max.reauth.ms"] = harness.LoginJAAS("SCRAM", "broker", "first-s3cret"), "1000"
		b.Start()
	}
	o.WaitForBrokers()
	setPassword("second-s3cret")
	o.awaitDoctor([]string{"--command-config", o.ClientFile(harness.Admin)}, refusal(o.Broker(2), o.Broker(1)), "SCRAM-SHA-256 on listener SASL_PLAINTEXT")
	o.killAll()
}

func untrustedCertificate(t *testing.T, shared clusters) {
	o := shared.start(t, harness.Options{Brokers: harness.Brokers(1, harness.Klamm), Security: &harness.Security{Protocol: "SSL"}})
	// The newcomer trusts both authorities, and the first broker only its own.
	other, newcomer := harness.NewAuthority(t, harness.Dir(t)), o.Add(harness.Klamm)
	ours, err := os.ReadFile(o.Authority.File)
	harness.Check(t, err)
	theirs, err := os.ReadFile(other.File)
	harness.Check(t, err)
	newcomer.Settings["ssl.keystore.location"] = other.Issue(harness.Admin)
	newcomer.Settings["ssl.truststore.location"] = harness.WriteFile(t, o.Dir, "*.pem", string(ours)+string(theirs))
	newcomer.Launch()
	file := o.ClientFile(harness.Admin, "ssl.truststore.location="+newcomer.Settings["ssl.truststore.location"])
	o.awaitDoctor([]string{"--command-config", file}, refusal(o.Broker(1), newcomer), refusal(newcomer, o.Broker(1)), "TLS on listener SSL")
	o.killAll()
}

func changedZooKeeperPassword(t *testing.T, _ clusters) {
	const module = "org.apache.zookeeper.server.auth.DigestLoginModule required"
	dir := harness.Dir(t)
	flags := func(password string) []string {
		file := harness.WriteFile(t, dir, "*.jaas", fmt.Sprintf("Server { %s user_kafka=%q; };", module, password))
		return []string{"-Djava.security.auth.login.config=" + file, "-Dzookeeper.authProvider.1=org.apache.zookeeper.server.auth.SASLAuthenticationProvider"}
	}
	o := operator{harness.Start(t, harness.Options{
		Brokers: harness.Brokers(1, harness.Klamm), ZooKeeperFlags: flags("first-s3cret"),
		Settings: map[string]string{"klamm.zookeeper.jaas.config": module + ` username="kafka" password="first-s3cret";`},
	}), t}
	restart := func(password string) {
		o.ZooKeeper.KillAll()
		o.ZooKeeper.SetFlags(flags(password)...)
		o.ZooKeeper.StartAll()
	}
	restart("second-s3cret")
	o.awaitDoctor(nil, "login-refused: broker 1 cannot log in to ZooKeeper", "refused the user name or password", "Client section")

	late := o.Add(harness.Klamm)
	late.Settings["zookeeper.connection.timeout.ms"] = "2000"
	late.Launch()
	if late.WaitExit() == nil {
		t.Error("a broker that is refused ends with status 0")
	}
	says(t, late.Log(), "ZooKeeper at "+o.ZooKeeper.Connect()+" refuses the login", "Client section")

	restart("first-s3cret")
	o.awaitDoctor(nil, "Nothing wrong in 1 broker")
}
