/* A server that cannot wait for a compiler: a kernel that is not cached builds in the background.
 *
 *   cc loss.c $(pkg-config --cflags --libs kiln) -o loss */
#include <kiln.h>
#include <stdio.h>

#define ROWS 2
#define CLASSES 256

static DLTensor on_host(void* data, DLDataTypeCode code, uint8_t bits, int rank, int64_t* shape) {
  const DLTensor tensor = {
      .data = data, .device = {kDLCPU, 0}, .ndim = rank, .dtype = {code, bits, 1}, .shape = shape};
  return tensor;
}

static kiln_status print_losses(kiln_runtime* runtime) {
  float scores[ROWS][CLASSES] = {{0}, {100}};
  int64_t tokens[ROWS] = {0, 0};
  float losses[ROWS];
  int64_t shape[] = {ROWS, CLASSES};
  const DLTensor logits = on_host(scores, kDLFloat, 32, 2, shape);
  const DLTensor target = on_host(tokens, kDLInt, 64, 1, shape);
  const DLTensor loss = on_host(losses, kDLFloat, 32, 1, shape);
  const kiln_cross_entropy_args args = {.struct_size = sizeof args,
                                        .logits = &logits,
                                        .target = &target,
                                        .reduction = KILN_REDUCTION_NONE,
                                        .loss = &loss};
  kiln_status status = kiln_cross_entropy(runtime, &args, NULL);
  while (status == KILN_NOT_READY) {
    puts("not ready"); /* A real server would go on to other requests. */
    kiln_wait_for_compiles(runtime);
    status = kiln_cross_entropy(runtime, &args, NULL);
  }
  if (status == KILN_OK) printf("losses: %.4f %.4f\n", losses[0], losses[1]);
  return status;
}

int main(void) {
  const kiln_runtime_options options = {.struct_size = sizeof options, .jit = "background"};
  kiln_runtime* runtime = NULL;
  kiln_status status = kiln_runtime_create(&options, &runtime);
  if (status == KILN_OK) status = print_losses(runtime);
  if (status != KILN_OK) fprintf(stderr, "loss: %s\n", kiln_last_error());
  kiln_runtime_destroy(runtime);
  return status != KILN_OK;
}
