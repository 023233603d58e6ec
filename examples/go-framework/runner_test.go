package runner

import (
	"context"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	mesos "github.com/mesos/mesos-go/api/v1/lib"
)

// cluster returns the URL of the master that `meslab with` has started, and cleans it after the test.
func cluster(t *testing.T) string {
	if os.Getenv("MESLAB_WITH") == "" { // so that no other cluster is ever reset
		t.Skip("run the tests with: meslab with -- go test ./...")
	}
	t.Cleanup(func() { reset(t) })
	return os.Getenv("MESOS_MASTER_URL")
}

func reset(t *testing.T) {
	said, err := exec.Command("meslab", "reset").CombinedOutput()
	if err != nil {
		t.Fatalf("meslab reset: %v\n%s", err, said)
	}
	t.Logf("%s", said)
}

func run(master, command string, until mesos.TaskState, limit time.Duration) error {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	return Run(ctx, master, command, 2, until) // both GPUs of meslab.yaml
}

func TestAFailedCommandIsAnError(t *testing.T) {
	err := run(cluster(t), "exit 3", mesos.TASK_FINISHED, time.Minute)
	if err == nil || !strings.Contains(err.Error(), "TASK_FAILED") {
		t.Fatalf("got %v, want TASK_FAILED", err)
	}
}

func TestACommandWaitsUntilTheGPUsAreFree(t *testing.T) {
	master := cluster(t)
	if err := run(master, "sleep 600", mesos.TASK_RUNNING, time.Minute); err != nil {
		t.Fatal(err)
	}
	if err := run(master, "true", mesos.TASK_FINISHED, time.Second); err == nil {
		t.Fatal("a command ran while another held all GPUs")
	}
	reset(t)
	if err := run(master, "true", mesos.TASK_FINISHED, time.Minute); err != nil {
		t.Fatal(err)
	}
}
