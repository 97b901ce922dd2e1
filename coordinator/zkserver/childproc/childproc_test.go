package childproc

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"
)

const parentVariable = "CHILDPROC_TEST_PARENT"

// TestMain doubles as the parent that TestChildDiesWithKilledParent kills.
func TestMain(m *testing.M) {
	if os.Getenv(parentVariable) == "" {
		os.Exit(m.Run())
	}
	child := exec.Command("sleep", "120")
	child.Stdout = os.Stdout
	process, err := Start(child)
	if err != nil {
		panic(err)
	}
	fmt.Println(process.Pid())
	_ = process.Wait()
}

func TestChildDiesWithKilledParent(t *testing.T) {
	for _, state := range []syscall.Signal{syscall.SIGCONT, syscall.SIGSTOP} {
		output, input, err := os.Pipe()
		if err != nil {
			t.Fatal(err)
		}
		parent := exec.Command(os.Args[0])
		parent.Env, parent.Stdout = append(os.Environ(), parentVariable+"=1"), input
		if err := parent.Start(); err != nil {
			t.Fatal(err)
		}
		_ = input.Close()
		_ = output.SetReadDeadline(time.Now().Add(30 * time.Second))
		reader := bufio.NewReader(output)
		var child int
		if _, err := fmt.Fscanln(reader, &child); err != nil {
			t.Fatal(err)
		}
		if err := syscall.Kill(child, state); err != nil {
			t.Fatal(err)
		}
		_ = parent.Process.Kill()
		_ = parent.Wait()
		// The pipe reaches its end only when the child, its last writer, is gone.
		if _, err := io.ReadAll(reader); err != nil {
			t.Errorf("a child sent %q outlived its parent: %v", state, err)
		}
		_ = output.Close()
	}
}

func TestStopKillsAChildThatIgnoresIt(t *testing.T) {
	child := exec.Command("sh", "-c", "trap '' TERM; echo ready; exec sleep 120")
	output, err := child.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	process, err := Start(child)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := bufio.NewReader(output).ReadString('\n'); err != nil {
		t.Fatal(err)
	}
	if err := process.Stop(10 * time.Millisecond); err == nil {
		t.Error("Stop did not report that it had to kill")
	}
	if fate := process.ExitDescription(); fate != "was killed by SIGKILL" {
		t.Errorf("the child %s", fate)
	}
}
