/* The interface of every shader: a buffer for each gk_slot in order, and a launch's parameters. */

layout(local_size_x_id = 1) in;

layout(std430, binding = 0) restrict readonly buffer Source { uint device_source[]; };
layout(std430, binding = 1) restrict readonly buffer Importance { float device_importance[]; };
layout(std430, binding = 2) restrict readonly buffer Tables { uint device_tables[]; };
layout(std430, binding = 3) restrict buffer Target { uint device_target[]; };
layout(std430, binding = 4) restrict buffer Peak { uint device_peak; };
layout(push_constant) uniform Parameters { uint device_parameters[8]; };
