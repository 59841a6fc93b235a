package watch

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"vramrun/internal/proc"
	"vramrun/internal/units"
)

const visibleVariable, orderVariable = "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"

// readVariable is nil if the environment that the process was started with can't be read.
func readVariable(pid int, name string) *Variable {
	value, set, err := proc.Getenv(pid, name)
	if err != nil {
		return nil
	}
	return &Variable{value, set}
}

// wrongDevice finds memory on a GPU that the job did not book.
type wrongDevice struct {
	job      Job
	reported []string
}

func (d *wrongDevice) Observe(sample Sample) []Finding {
	var findings []Finding
	for _, usage := range sample.GPUs {
		if usage.Granted || slices.Contains(d.reported, usage.Device.UUID) {
			continue
		}
		strays := slices.DeleteFunc(slices.Clone(usage.Holders), func(h Holder) bool { return h.Bytes < leastRealUse })
		if len(strays) == 0 {
			continue
		}
		d.reported = append(d.reported, usage.Device.UUID)
		evidence, hint := d.explain(strays)
		findings = append(findings, Finding{
			Kind: WrongDevice, At: sample.At, Device: usage.Device.UUID, PIDs: pidsOf(strays), Bytes: sumOf(strays), Hint: hint,
			Message: fmt.Sprintf("%s is held on %s by %s, but the job was given %s%s",
				units.Bytes(sumOf(strays)), usage.Device.Label(), NameHolders(strays), d.job.labels(), evidence),
		})
	}
	return findings
}

// explain says what was seen of the first of the processes on the wrong GPU, and what to try.
func (d *wrongDevice) explain(strays []Holder) (evidence, hint string) {
	who, visible := "; that process ", strays[0].Visible
	if len(strays) > 1 {
		who = fmt.Sprintf("; pid %d ", strays[0].PID)
	}
	switch {
	case strays[0].GraphicsOnly:
		return who + "uses it for graphics only",
			"EGL and Vulkan don't follow CUDA's choice of GPU, so use the renderer's own device setting, such as MUJOCO_EGL_DEVICE_ID or EGL_DEVICE_ID; " +
				"it may number the GPUs differently from nvidia-smi, and $VRAMRUN_UUIDS names the granted ones"
	case visible == nil:
		return "", "its environment could not be read; see whether a launcher or the program itself changes " + visibleVariable
	case !visible.Set:
		return who + "was started without " + visibleVariable,
			"have whatever starts it pass that variable on; sudo, env -i and a container's clean environment drop it"
	case visible.Value != d.job.Visible:
		return fmt.Sprintf("%shas %s=%s, not %s", who, visibleVariable, visible.Value, d.job.Visible),
			"remove whatever sets it, which may be a script or a launcher's own GPU option"
	case strays[0].Order != nil && strays[0].Order.Value != d.job.Order && !strings.Contains(d.job.Visible, "-"): // a UUID needs no order
		return fmt.Sprintf("%swas started without %s=%s", who, orderVariable, d.job.Order),
			"CUDA may then number the GPUs differently; keep that variable, or add --ids uuid"
	case strings.Count(d.job.Visible, ",") >= len(d.job.Grants):
		return fmt.Sprintf("%swas started with %s=%s, as granted", who, visibleVariable, visible.Value),
			"it sees the GPUs below the one that the command names, so look for code that uses the default device; or book them all with -n"
	default:
		return fmt.Sprintf("%swas started with %s=%s, as granted", who, visibleVariable, visible.Value),
			"the program may have changed " + visibleVariable + " or " + orderVariable + " since, which can't be seen from outside"
	}
}

func (*wrongDevice) Finish(time.Duration) []Finding { return nil }
