package scenario

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"vramrun/internal/proc"
	"vramrun/internal/simtest"
)

func TestMain(m *testing.M) { simtest.Main(m) }

// TestScripts runs each script on the machine in its file named "machine".
func TestScripts(t *testing.T) {
	simtest.Build(t)
	testscript.Run(t, testscript.Params{
		Dir:                 filepath.Join(simtest.Root(t), "testdata", "scripts"),
		RequireExplicitExec: true,
		RequireUniqueNames:  true,
		Cmds:                commands,
		Condition:           func(name string) (bool, error) { return conditions[name](), nil },
		Setup: func(env *testscript.Env) error {
			machine, err := os.ReadFile(filepath.Join(env.WorkDir, "machine"))
			if err != nil {
				return err
			}
			variables, err := simtest.Setup(env.WorkDir, string(machine))
			for _, variable := range variables {
				name, value, _ := strings.Cut(variable, "=")
				env.Setenv(name, value)
			}
			env.Setenv("DOCKER_HOST", "unix://"+filepath.Join(env.WorkDir, "no-engine")) // never the machine's own
			env.Setenv("FORMATS", filepath.Join(simtest.Root(t), "testdata", "formats"))
			env.Values[sessionKey{}] = &session{variables: env.Vars, started: map[string]*exec.Cmd{}}
			return err
		},
	})
}

var conditions = map[string]func() bool{
	"tools":       func() bool { return os.Getenv("REQUIRE_TOOLS") != "" },
	"docker":      func() bool { _, err := exec.LookPath("docker"); return err == nil || os.Getenv("REQUIRE_TOOLS") != "" },
	"root":        func() bool { return os.Geteuid() == 0 },
	"namespaces":  canUnshare,
	"host-pids":   proc.InHostNamespace,
	"real-driver": func() bool { _, err := os.Stat("/dev/nvidiactl"); return err == nil },
	"fuse":        func() bool { return exec.Command("unshare", "--mount", "sh", "-c", ": <>/dev/fuse").Run() == nil },
}

func canUnshare() bool {
	return exec.Command("unshare", "--pid", "--fork", "--mount-proc", "true").Run() == nil
}
