package security

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/integration/internal/harness"
	"github.com/klamm/klamm/integration/internal/wire"
)

const (
	memoryCap = 512 << 20
	// softLimit is what klamm gives Go in a container of that size. A test cannot count on making one.
	softLimit = "GOMEMLIMIT=384MiB"
)

// opening is a request's header that announces size bytes, and the start of its body.
func opening(key kmsg.Key, version int16, size int, body ...byte) []byte {
	frame := binary.BigEndian.AppendUint32(nil, uint32(size))
	frame = binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint16(frame, uint16(key)), uint16(version))
	return append(append(frame, 0, 0, 0, 0, 0, 0), body...)
}

// whole fills a frame up with zeros to the size it announces.
func whole(frame []byte) []byte {
	return append(frame, make([]byte, 4+int(binary.BigEndian.Uint32(frame))-len(frame))...)
}

func count(n int) []byte { return binary.BigEndian.AppendUint32(nil, uint32(n)) }

// wantHangUp sends input, and wants the connection closed without a reply.
func wantHangUp(addr string, input []byte) error {
	conn, err := net.Dial("tcp", addr)
	if err != nil {
		return err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(harness.Patience))
	_, _ = conn.Write(input) // the broker may hang up first
	if n, err := io.Copy(io.Discard, conn); n > 0 || errors.Is(err, os.ErrDeadlineExceeded) {
		return fmt.Errorf("%d bytes came back: %w", n, err)
	}
	return nil
}

// bomb is a batch that passes for small and inflates to 130 MiB.
func bomb(t *testing.T, codec kgo.CompressionCodec) []byte {
	compressor, err := kgo.DefaultCompressor(codec)
	harness.Check(t, err)
	var packed bytes.Buffer
	content, number := compressor.Compress(&packed, make([]byte, 130<<20))
	return wire.CompressedBatch(&wire.Codec{Number: int16(number), Compress: func([]byte) []byte { return content }}, wire.NoProducer, -1, nil)
}

func TestNoClientTakesTheBrokerDown(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{
		Security: &harness.Security{Protocol: "SASL_SSL", Beside: true},
		Settings: map[string]string{"auto.create.topics.enable": "false", "message.max.bytes": "8000000"},
	})
	b := c.Add(harness.Klamm)
	b.Env = []string{softLimit}
	b.Start()
	c.CreateTopic("ordinary", 1, 1)
	c.CreateTopic("target", 1, 1)

	var flood sync.WaitGroup
	send := func(what string, clients int, try func() error) {
		flood.Go(func() {
			var all sync.WaitGroup
			began, errs := time.Now(), make([]error, clients)
			for i := range clients {
				all.Go(func() { errs[i] = try() })
			}
			all.Wait()
			if err := errors.Join(errs...); err != nil {
				t.Errorf("%s: %.300v", what, err)
			}
			t.Logf("%d of %s: over after %v", clients, what, time.Since(began).Round(time.Millisecond))
		})
	}
	hangUp := func(what string, clients int, input []byte) {
		send(what, clients, func() error { return wantHangUp(b.Addr(), input) })
	}
	ask := func(what string, clients int, request kmsg.Request, check func(kmsg.Response) error) {
		send(what, clients, func() error {
			conn := wire.New(b.Addr(), harness.Patience)
			defer conn.Close()
			response, err := conn.Do(request)
			if err != nil {
				return err
			}
			return check(response)
		})
	}
	bombs := map[string][]byte{
		"gzip": bomb(t, kgo.GzipCompression()), "snappy": bomb(t, kgo.SnappyCompression()), "lz4": bomb(t, kgo.Lz4Compression()), "zstd": bomb(t, kgo.ZstdCompression()),
	}
	stop := carryOn(t, c)

	hangUp("a frame of 2 GiB", 20, opening(kmsg.Produce, 3, 1<<31-1))
	hangUp("a Metadata of 50 MiB", 20, opening(kmsg.Metadata, 1, 50<<20))
	hangUp("a count with nothing behind it", 20, whole(opening(kmsg.Metadata, 1, 100, count(1<<30)...)))
	hangUp("two million topics", 10, whole(opening(kmsg.Metadata, 1, 4<<20, count(2<<20-8)...)))
	hangUp("thirty million partitions", 4, whole(opening(kmsg.LeaderAndISR, 0, 32<<20, append(make([]byte, 8), count(30<<20)...)...)))
	hangUp("a Produce of 90 MiB and ten million topics", 3, whole(opening(kmsg.Produce, 0, 90<<20, append(make([]byte, 6), count(10<<20)...)...)))
	send("a stranger who says nothing", 200, func() error { return wantHangUp(b.SecureAddr(), nil) })
	many := &kmsg.DescribeLogDirsRequest{Topics: make([]kmsg.DescribeLogDirsRequestTopic, 190_000)}
	var answered atomic.Int32
	send("a request just within the limits", 20, func() error {
		conn := wire.New(b.Addr(), harness.Patience)
		defer conn.Close()
		_, err := conn.Do(many)
		if err == nil {
			answered.Add(1)
		} else if errors.Is(err, io.EOF) { // on a slow machine the last wait too long for their turn
			return nil
		}
		return err
	})
	for codec, batch := range bombs {
		ask("a bomb in "+codec, 4, wire.Produce("target", 0, 1, time.Second, batch), func(response kmsg.Response) error {
			if code := wire.Produced(response).ErrorCode; code != kerr.MessageTooLarge.Code {
				return fmt.Errorf("error %d", code)
			}
			return nil
		})
	}
	hangUp("a large frame that stalls", 4, opening(kmsg.Produce, 3, 2<<20, make([]byte, 1000)...))
	if flood.Wait(); answered.Load() == 0 {
		t.Error("no request within the limits was answered")
	}

	// Together these would hold 375 MiB.
	halfSent := opening(kmsg.Metadata, 1, 120<<10, make([]byte, 119<<10)...)
	for range 3000 {
		conn, err := net.Dial("tcp", b.Addr())
		harness.Check(t, err)
		defer conn.Close()
		_, _ = conn.Write(halfSent)
	}
	t.Logf("the ordinary client made %d round trips", stop())

	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", b.Pid()))
	harness.Check(t, err)
	peak, _ := strconv.Atoi(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]))
	if t.Logf("the broker's memory peaked at %d MiB", peak>>10); peak<<10 > memoryCap {
		t.Error("that is over the cap")
	}
	if strings.Contains(b.Log(), `"level":"error"`) {
		t.Error("the broker logged an error")
	}
	t.Run("connection quotas", func(t *testing.T) { connectionQuotas(t, c, b) })
}

// carryOn writes compressed records of 300 KB and reads each back, on connections that it never renews, until stop is called.
func carryOn(t *testing.T, c *harness.Cluster) (stop func() (trips int64)) {
	conn, done, result := c.Broker(1).Conn("alice"), make(chan struct{}), make(chan int64)
	compressor, err := kgo.DefaultCompressor(kgo.Lz4Compression())
	harness.Check(t, err)
	value := make([]byte, 300_000)
	_, _ = rand.Read(value[:200_000])
	batch := wire.CompressedBatch(&wire.Codec{Number: 3, Compress: func(b []byte) []byte {
		packed, _ := compressor.Compress(new(bytes.Buffer), b)
		return packed
	}}, wire.NoProducer, -1, value)
	trip := func(offset int64) error {
		response, err := conn.Do(wire.Produce("ordinary", 0, -1, time.Minute, batch))
		if err == nil {
			response, err = conn.Do(wire.Fetch("ordinary", 0, wire.AnyEpoch, offset, 0))
		}
		if err != nil {
			return err
		}
		if records, err := wire.Records(wire.Fetched(response), offset); len(records) != 1 || !bytes.Equal(records[0].Value, value) {
			return fmt.Errorf("read %d records: %w", len(records), err)
		}
		return nil
	}
	go func() {
		var trips int64
		defer func() { result <- trips }()
		for last := false; !last; trips++ {
			select {
			case <-done:
				last = true
			case <-time.After(50 * time.Millisecond):
			}
			if err := trip(trips); err != nil {
				t.Errorf("the ordinary client, on trip %d: %v", trips, err)
				return
			}
		}
	}()
	return func() int64 {
		close(done)
		return <-result
	}
}

// connectionQuotas limits the secured listener through the other, which brokers use and so is spared.
func connectionQuotas(t *testing.T, c *harness.Cluster, b *harness.Broker) {
	wantIn := func(in bool, why string) {
		harness.Eventually(t, why, func() error {
			conn := b.Conn("alice")
			defer conn.Close()
			if _, err := conn.Do(wire.Metadata("ordinary")); (err == nil) != in {
				return fmt.Errorf("the answer is: %w", err)
			}
			return nil
		})
	}
	for _, key := range []string{"max.connections", "listener.name.sasl_ssl.max.connections"} {
		for _, limit := range []int{0, 5000} {
			if code, message := alter(t, b, fmt.Sprint(key, "=", limit)); code != 0 {
				t.Fatal(message)
			}
			wantIn(limit > 0, fmt.Sprint(key, "=", limit, " holds"))
		}
	}
	for _, remove := range []bool{false, true} {
		results, err := c.Admin().AlterClientQuotas(harness.Context(t), []kadm.AlterClientQuotaEntry{{
			Entity: kadm.ClientQuotaEntity{{Type: "ip", Name: new("127.0.0.1")}},
			Ops:    []kadm.AlterClientQuotaOp{{Key: "connection_creation_rate", Value: 1, Remove: remove}},
		}})
		harness.Check(t, errors.Join(err, results[0].Err))
		wantIn(remove, "connection_creation_rate holds, and then goes")
	}
	if code, message := alter(t, b, "max.connections.per.ip.overrides=localhost:0"); code != 0 {
		t.Fatal(message)
	}
	wantIn(false, "an override for a host's name holds")
}
