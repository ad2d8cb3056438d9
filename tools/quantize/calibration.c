/* quantize --calibration TEXT */
#include "tools/quantize/job.h"
