package kerberos

import (
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jcmturner/gokrb5/v8/asn1tools"
	"github.com/jcmturner/gokrb5/v8/gssapi"
	"github.com/jcmturner/gokrb5/v8/iana/chksumtype"
	"github.com/jcmturner/gokrb5/v8/keytab"
	"github.com/jcmturner/gokrb5/v8/messages"
	"github.com/jcmturner/gokrb5/v8/types"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/integration/internal/harness"
	"github.com/klamm/klamm/integration/internal/wire"
)

// estate is a cluster with its KDC.
type estate struct {
	*harness.Cluster
	kdc *harness.KDC
}

// ticket is one that a test holds, and shows whenever it likes.
type ticket struct {
	sealed messages.Ticket
	key    types.EncryptionKey
	user   string
	// clock is how far ahead the holder's is.
	clock time.Duration
}

func (e estate) ticket(t *testing.T, user, service, config string) (held ticket) {
	t.Helper()
	var err error
	held.user = user
	held.sealed, held.key, err = e.kdc.Client(user, config).GetServiceTicket(service)
	harness.Check(t, err)
	return held
}

// messages returns all that a client sends in a login without mutual authentication, as Java's are.
func (held ticket) messages(t *testing.T) [][]byte {
	t.Helper()
	proof, err := types.NewAuthenticator(harness.Realm, types.NewPrincipalName(1, held.user))
	harness.Check(t, err)
	proof.CTime, proof.Cksum = proof.CTime.Add(held.clock), types.Checksum{CksumType: chksumtype.GSSAPI, Checksum: []byte{0: 16, 20: 32, 23: 0}}
	request, err := messages.NewAPReq(held.sealed, held.key, proof)
	harness.Check(t, err)
	first, err := request.Marshal()
	harness.Check(t, err)
	choice, err := gssapi.NewInitiatorWrapToken([]byte{1, 0, 0, 0}, held.key)
	harness.Check(t, err)
	last, err := choice.Marshal()
	harness.Check(t, err)
	return [][]byte{asn1tools.AddASNAppTag(slices.Concat([]byte("\x06\x09\x2a\x86\x48\x86\xf7\x12\x01\x02\x02\x01\x00"), first), 0), last}
}

// logIn sends the messages on a new connection.
func logIn(address string, messages [][]byte) error {
	conn := wire.New(address, harness.Patience)
	defer conn.Close()
	return logInOn(conn, messages)
}

func logInOn(conn *wire.Conn, messages [][]byte) error {
	if _, err := conn.Do(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "GSSAPI"}); err != nil {
		return err
	}
	for _, message := range messages {
		response, err := conn.Do(&kmsg.SASLAuthenticateRequest{Version: 2, SASLAuthBytes: message})
		if err == nil {
			err = kerr.ErrorForCode(response.(*kmsg.SASLAuthenticateResponse).ErrorCode)
		}
		if err != nil {
			return err
		}
	}
	_, err := conn.Do(&kmsg.MetadataRequest{Version: 4})
	return err
}

// wantRefusal also wants the cause in the broker's log.
func wantRefusal(t *testing.T, b *harness.Broker, got, want error, cause string) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("%s: want %v, got %v", cause, want, got)
	}
	b.WaitForLog(cause)
}

func sized(message []byte) []byte {
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(message))), message...)
}

func readSized(t *testing.T, from io.Reader) []byte {
	t.Helper()
	var size uint32
	harness.Check(t, binary.Read(from, binary.BigEndian, &size))
	message := make([]byte, size)
	_, err := io.ReadFull(from, message)
	harness.Check(t, err)
	return message
}

// klamm runs a command with a client file of those lines, and returns all that it has printed.
func (e estate) klamm(t *testing.T, env, lines []string, args ...string) (string, error) {
	t.Helper()
	cmd := exec.Command(harness.Binary(t), args...)
	cmd.Env = append(env, "KLAMM_BOOTSTRAP_SERVER="+e.Bootstrap(), "KLAMM_ZOOKEEPER="+e.ZooKeeper.Connect(), "KLAMM_COMMAND_CONFIG="+e.ClientFile(harness.Admin, lines...))
	p := harness.Spawn(t, cmd)
	err := p.Exit()
	return p.Stdout() + p.Stderr(), err
}

// wantNoSecrets looks for the brokers' keys, and for more, in the usual spellings.
func (e estate) wantNoSecrets(t *testing.T, more ...[]byte) {
	t.Helper()
	keys, err := keytab.Load(e.kdc.Keytab(e.kdc.Broker))
	harness.Check(t, err)
	for _, entry := range keys.Entries {
		more = append(more, entry.Key.KeyValue)
	}
	for _, b := range e.Brokers {
		log, err := os.ReadFile(b.LogPath())
		harness.Check(t, err)
		for _, secret := range more {
			part := secret[:12]
			for _, spelling := range []string{string(part), hex.EncodeToString(part), base64.StdEncoding.EncodeToString(part), strings.Trim(fmt.Sprintf("%d", part), "[]")} {
				if strings.Contains(string(log), spelling) {
					t.Errorf("the log of %s holds %q", b, spelling)
				}
			}
		}
	}
}
